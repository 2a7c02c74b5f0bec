"""The commands of docs/tutorial.md, with default settings, print what the page shows."""

import re
import shlex

from hive_subagent.testing import Say, bash, goal_reached, need_help
from tests.support import REPOSITORY_ROOT, require_program, skip_without_sandbox

PAGE_TEXT = (REPOSITORY_ROOT / "docs/tutorial.md").read_text()
CONSOLE_TEXT = "".join(re.findall(r"```console\n(.*?)```", PAGE_TEXT, re.DOTALL))
STEPS = [step.splitlines() for step in re.split(r"^\$ ", CONSOLE_TEXT, flags=re.MULTILINE)[1:]]
(TASK_FILE_TEXT,) = re.findall(r"```toml\n(.*?)```", PAGE_TEXT, re.DOTALL)
# Times, costs and hashes.
VARIABLE_TEXT_PATTERN = re.compile(r"\d\d:\d\d:\d\d|, [\dms ]+, \$[\d.]+|\b[0-9a-f]{8,}\b")


def add_scripts(api):
    api.script(
        "Make greet.sh greet by name",
        bash("cat greet.sh"),
        need_help("What should it print when no name is given?"),
        Say("I need to know the default."),
    )
    api.script(
        "Use the word world",
        bash("""echo 'echo "Hello, ${1:-world}"' > greet.sh"""),
        goal_reached("Greet by name"),
        Say("Done."),
        bash("""echo 'echo "Hello, ${1:-world}!"' > greet.sh"""),
        goal_reached("Greet by name, or else greet the world"),
        Say("Done."),
    )
    api.script(
        "Describe greet.sh",
        bash("echo 'Run sh greet.sh NAME.' > README"),
        goal_reached("Add a README"),
        Say("Done."),
    )


def run_tutorial(rig):
    """Yield (command, expected output lines, completed process) for each tutorial command."""
    rig.run_git("config", "--global", "user.name", "Test")
    rig.run_git("config", "--global", "user.email", "test@example.org")
    shell_function = f'hive-subagent() {{ {shlex.join(rig.command)} "$@"; }}'
    directory = rig.user_home
    try:
        for command, *expected_lines in STEPS:
            if command.startswith("cd ~/"):
                directory = rig.user_home / command.removeprefix("cd ~/")
            if "night.toml" in command:
                (directory / "night.toml").write_text(TASK_FILE_TEXT)
            argv = ["bash", "-c", f"exec 2>&1; {shell_function}\n{command}"]
            yield command, expected_lines, rig.run_command(argv, directory)
    finally:
        rig.run_cli("daemon", "stop")


def test_tutorial_output_matches_the_commands(rig):
    skip_without_sandbox()
    require_program("git")
    rig.configure_daemon(spare=True)
    add_scripts(rig.api)
    for command, expected_lines, result in list(run_tutorial(rig)):
        needs_help = any("need_help" in line for line in expected_lines)
        assert result.returncode == (5 if needs_help else 0), (
            command + "\n" + result.stdout + result.stderr
        )
        output = VARIABLE_TEXT_PATTERN.sub("#", result.stdout)
        # Each `in` consumes the iterator, so the lines must occur in order.
        actual_lines = iter(output.splitlines())
        missing_lines = [
            line
            for line in expected_lines
            if line != "…" and VARIABLE_TEXT_PATTERN.sub("#", line) not in actual_lines
        ]
        assert not missing_lines, command + "\n" + result.stdout

    project_directory = rig.user_home / "greeter"
    assert rig.run_git("branch", "--format=%(refname:short)", cwd=project_directory) == "main"
    assert rig.run_git("status", "--porcelain", "-uno", cwd=project_directory) == ""
