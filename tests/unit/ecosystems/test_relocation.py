from pathlib import Path

from hive_subagent.ecosystems.relocation import rewrite_absolute_paths

MOVED_DIRECTORIES = {Path("/old/app"): Path("/new/app")}


def test_rewrite_replaces_whole_components_and_keeps_mode(tmp_path):
    (script := tmp_path / "script").write_text("/old/app/bin /old/app2 /old/app.bak /old/app")
    script.chmod(0o755)
    rewrite_absolute_paths(script, MOVED_DIRECTORIES)
    assert script.read_text() == "/new/app/bin /old/app2 /old/app.bak /new/app"
    assert script.stat().st_mode & 0o777 == 0o755


def test_rewrite_skips_binary_file(tmp_path):
    (program := tmp_path / "program").write_bytes(b"\0/old/app/lib")
    rewrite_absolute_paths(program, MOVED_DIRECTORIES)
    assert program.read_bytes() == b"\0/old/app/lib"
