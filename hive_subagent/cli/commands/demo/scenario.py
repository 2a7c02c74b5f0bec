"""The demo's repository, its five tasks, and the scripted model's steps for each.

`slug` claims success too early. `excerpt` and `tags` add a line at the same position, so whichever
merges second resolves a conflict. A reviewer rejects `minutes` once. `changelog` starts after all
of those, and asks a question. The project is in plain `sh`, which every machine has.
"""

import re
from dataclasses import dataclass

from hive_subagent.testing import (
    Call,
    Request,
    Say,
    Step,
    bash,
    goal_reached,
    need_help,
    write_file,
)

_README = "# blog-tools\n\nScripts for a static blog. `sh check.sh` tests them.\n\n- stats.sh\n"
REPOSITORY_FILES = {
    "README.md": _README,
    "CHANGELOG.md": "# Changelog\n\n## 1.0.0\n\n- First release.\n",
    "words.sh": "echo $(wc -w)\n",
    "stats.sh": 'echo "$(sh words.sh) words"\n',
    "tests/test_stats.sh": "expect stats '3 words' \"$(seq 3 | sh stats.sh)\"\n",
    "check.sh": """\
expect() {
  [ "$2" = "$3" ] || { echo "FAIL $1: expected '$2', got '$3'"; exit 1; }
  passed="$passed $1"
}
for test in tests/test_*.sh; do . "./$test"; done
echo "ok$passed"
""",
}
VERIFY_COMMAND = "sh check.sh"
GROUP = "backlog"
REVIEW_INSTRUCTIONS = "Check the edge cases."
PARENT_ANSWER = "It only adds features, so call it 1.1.0."
_FINAL_RESPONSE = Say("It is finished.")


@dataclass(frozen=True)
class DemoTask:
    name: str
    prompt: str
    steps: tuple[Step, ...]
    after: tuple[str, ...] = ()
    review: str | None = None


def _build_read_call(path: str) -> Call:
    return Call("Read", {"file_path": path})


def _build_edit_call(path: str, old_text: str, new_text: str, say: str = "") -> Call:
    return Call("Edit", {"file_path": path, "old_string": old_text, "new_string": new_text}, say)


def _build_add_script_calls(name: str, script: str, expected: str, command: str) -> list[Call]:
    test = f"expect {name} '{expected}' \"$({command})\"\n"
    return [write_file(f"{name}.sh", f"{script}\n"), write_file(f"tests/test_{name}.sh", test)]


def _build_readme_steps(name: str) -> tuple[Step, ...]:
    """List the script `name` in README.md and report, then resolve a conflict if there is one."""
    return (
        _build_read_call("README.md"),
        _build_edit_call("README.md", "- stats.sh\n", f"- stats.sh\n- {name}.sh\n"),
        goal_reached(f"Add {name}.sh."),
        _FINAL_RESPONSE,
        _build_read_call("README.md"),
        _resolve_readme_conflict,
        goal_reached("Kept both lines."),
        _FINAL_RESPONSE,
    )


def _build_verdict_steps(*findings: dict[str, object]) -> tuple[Step, ...]:
    verdict = {"approved": not findings, "findings": list(findings)}
    return goal_reached("Reviewed.", output=verdict), _FINAL_RESPONSE


def _resolve_readme_conflict(request: Request) -> Call:
    """Keep every list item of the conflicted README.md, which is the last tool result."""
    list_items = dict.fromkeys(re.findall(r"- \w+\.sh\n", request.results[-1]))
    return write_file("README.md", _README.partition("- ")[0] + "".join(list_items))


def _write_release_notes(request: Request) -> Call:
    """Add a changelog entry for the version in the parent's answer."""
    version = re.findall(r"call it (\d+\.\d+\.\d+)", request.text)[-1]
    entry = f"## {version}\n\n- Add slug.sh, excerpt.sh, tags.sh and minutes.sh.\n\n## 1.0.0"
    return _build_edit_call("CHANGELOG.md", "## 1.0.0", entry, f"Writing the entry for {version}.")


TASKS = (
    DemoTask(
        "slug",
        "Add slug.sh, which turns a title into a URL slug.",
        (
            _build_add_script_calls(
                "slug", 'printf %s "$1" | tr -cs A-Za-z -', "hi-hive", "sh slug.sh 'Hi, Hive'"
            ),
            goal_reached("Add slug.sh."),
            _FINAL_RESPONSE,
            _build_edit_call(
                "slug.sh", "| tr -cs", "| tr A-Z a-z | tr -cs", "I forgot to lower the case."
            ),
            goal_reached("Add slug.sh, which lowers the case too."),
            _FINAL_RESPONSE,
        ),
    ),
    DemoTask(
        "excerpt",
        "Add excerpt.sh, which prints the first line of a post.",
        (
            _build_add_script_calls("excerpt", "head -n 1", "1", "seq 9 | sh excerpt.sh"),
            *_build_readme_steps("excerpt"),
        ),
    ),
    DemoTask(
        "tags",
        "Add tags.sh, which lists the tags of a post.",
        (
            _build_add_script_calls("tags", "grep -o '#[a-z]*'", "#a", "echo 'b #a' | sh tags.sh"),
            *_build_readme_steps("tags"),
        ),
    ),
    DemoTask(
        "minutes",
        "Add minutes.sh, which prints the reading time of a post.",
        (
            _build_add_script_calls(
                "minutes", "echo $(($(sh words.sh) / 200))", "2", "seq 400 | sh minutes.sh"
            ),
            bash(VERIFY_COMMAND),
            goal_reached("Add minutes.sh, at 200 words a minute."),
            _FINAL_RESPONSE,
            _build_edit_call("minutes.sh", "$(sh words.sh)", "($(sh words.sh) + 199)"),
            goal_reached("Round the reading time up."),
            _FINAL_RESPONSE,
        ),
        review=REVIEW_INSTRUCTIONS,
    ),
    DemoTask(
        "changelog",
        "Describe the new scripts in CHANGELOG.md.",
        (
            _build_read_call("CHANGELOG.md"),
            need_help("Is the next release 1.1.0 or 2.0.0?"),
            Say("I am waiting for the number."),
            _write_release_notes,
            goal_reached("Describe the next release."),
            _FINAL_RESPONSE,
        ),
        after=("slug", "excerpt", "tags", "minutes"),
    ),
)
REVIEWER_STEPS = (
    *_build_verdict_steps({"path": "minutes.sh", "message": "A short post takes 0 minutes."}),
    *_build_verdict_steps(),
)
