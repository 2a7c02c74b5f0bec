"""Reading and validating a task file, with no daemon."""

import random

import pytest

from hive_subagent.cli.commands.run.task_file import load_tasks
from hive_subagent.core.errors import InvalidInputError


def format_task(name, extra=""):
    return f'[[tasks]]\nname = "{name}"\nprompt = "Work."\n{extra}\n'


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, file_name="night.toml", encoding="utf-8"):
        (path := tmp_path / file_name).write_bytes(text.encode(encoding))
        return load_tasks(path)

    return write_and_load


def test_task_overrides_defaults_and_paths_become_absolute(load_text, tmp_path):
    defaults = '[defaults]\nverify = "make"\nread_dirs = ["data", "~/notes"]\n'
    first, second = load_text(
        defaults + format_task("a") + format_task("b", 'verify = ""\ndir = "app"\ngroup = "g"')
    )
    read_dirs = [str(tmp_path / "data"), "~/notes"]
    assert first.options == {"verify": "make", "read_dirs": read_dirs, "group": "night"}
    assert second.options == {"verify": "", "read_dirs": read_dirs, "group": "g"}
    assert (first.directory, second.directory) == (str(tmp_path), str(tmp_path / "app"))


def test_bom_and_crlf_do_not_change_tasks(load_text):
    text = '[[tasks]]\nname = "a"\nprompt = """\nCafé.\nMore."""\nverify = \'\'\'\nx\ny\'\'\'\n'
    assert load_text(text.replace("\n", "\r\n"), encoding="utf-8-sig") == load_text(text)
    assert load_text(text)[0].prompt == "Café.\nMore."


def test_file_stem_becomes_valid_group_name(load_text):
    assert load_text(format_task("a"), "My Backlog (2).TOML")[0].group == "my-backlog-2"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "expected one or more tasks"),
        ('[tasks]\nname = "a"', "under the heading [[tasks]]"),
        ('[[task]]\nname = "a"', "unknown key 'task'"),
        ("defaults = 1\n" + format_task("a"), "defaults is not a table"),
        (format_task("a", "verify = make"), "line 4"),
        (format_task("a", 'verfy = "x"'), "task 'a': unknown argument 'verfy'; use verify"),
        ("[defaults]\nmax_turns = 0\n" + format_task("a"), "(from [defaults]): max_turns:"),
        (format_task("a") + '[[tasks]]\nprompt = "x"', "task 2: name is required"),
        (format_task("a") * 2, "task 2: name: 'a' is a duplicate"),
        (format_task("a", 'after = "b"'), "task 'a': after:"),
        (format_task("a", "dir = 3"), "task 'a': dir:"),
        (format_task("a", "dry_run = true"), "task 'a': dry_run does not apply"),
        (format_task("a", "output_schema = {const = 2027-01-01}"), "task 'a': output_schema:"),
        (format_task("a", 'after = ["a"]'), "task 'a': after: there is a cycle, a after a."),
        (
            "".join(format_task(a, f'after = ["{b}"]') for a, b in ("ab", "bc", "ca")),
            "a after b after c after a",
        ),
    ],
)
def test_error_names_task_and_key(load_text, text, expected_message):
    with pytest.raises(InvalidInputError) as error:
        load_text(text)
    assert "night.toml: " in error.value.message
    assert expected_message in error.value.message


def test_tasks_sort_after_their_dependencies(load_text):
    generator = random.Random(1)
    tables = [
        format_task(f"t{index}", f"after = {[f't{index - 1}', f't{generator.randrange(index)}']}")
        for index in range(1, 1500)
    ]
    generator.shuffle(tables)
    tasks = load_text("".join(tables) + format_task("t0"))
    assert [task.name for task in tasks] == [f"t{index}" for index in range(1500)]


def test_independent_tasks_keep_file_order(load_text):
    text = format_task("z", 'after = ["a"]') + format_task("c") + format_task("a")
    assert [task.name for task in load_text(text)] == ["c", "a", "z"]
