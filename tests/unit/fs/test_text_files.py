import psutil

from hive_subagent.fs import text_files


def test_reading_directory_returns_empty_text_and_leaks_no_descriptor(tmp_path):
    descriptor_count = psutil.Process().num_fds()
    assert {text_files.read_regular_file(tmp_path) for _ in range(100)} == {""}
    assert psutil.Process().num_fds() < descriptor_count + 50
