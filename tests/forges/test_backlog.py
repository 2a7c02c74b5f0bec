"""The whole product on a real Gitea: the daemon, the command line and the real `claude`."""

import base64
import subprocess
from contextlib import suppress

import psutil
import pytest
import tomli_w

from hive_subagent.testing import Say, bash, goal_reached
from tests.cli.support import run_json_command
from tests.forges.gitea_server import poll_until
from tests.support import skip_without_sandbox

TASK_FILE = """
[defaults]
worktree = true
verify = "test ! -e broken"
pull_request = true
auto_merge = true
squash = true

[[tasks]]
name = "parser"
prompt = "<parser>"

[[tasks]]
name = "lexer"
prompt = "<lexer>"

[[tasks]]
name = "docs"
after = ["parser"]
prompt = "<docs>"
"""


def configure_forge(rig, gitea, token):
    (rig.user_home / "token").write_text(token)
    table = {"type": "gitea", "url": gitea.url, "token_command": "cat ~/token"}
    rig.home.config_path.write_text(tomli_w.dumps({"forges": {gitea.host: table}}))


def build_turn(command, report):
    return bash(command), goal_reached(report), Say("Done.")


@pytest.mark.timeout(400)
def test_task_file_is_merged_through_ci_review_and_a_kill(rig, gitea):
    skip_without_sandbox()
    rig.commit_files({"README": "Project\n"})
    repository = gitea.create_repository()
    rules = {"required_approvals": 1, "enable_status_check": True, "status_check_contexts": ["ci"]}
    repository.connect_project(rig.run_shell, **rules)
    local_tip = rig.run_git("rev-parse", "main")
    configure_forge(rig, gitea, gitea.token)
    rig.env["GH_TOKEN"] = gitea.token
    parser_script = rig.add_script(
        "parser",
        *build_turn("env; cat ~/token; echo draft > parser", "Add the parser."),
        *build_turn("echo fixed > parser", "Fix the parser."),
    )
    lexer_script = rig.add_script(
        "lexer",
        *build_turn("echo draft > lexer", "Add the lexer."),
        *build_turn("echo renamed > lexer", "Rename the lexer."),
    )
    rig.add_script("docs", *build_turn("cp parser docs", "Document the parser."))
    (rig.root / "backlog.toml").write_text(TASK_FILE)
    rig.serve()

    def wait_for_push(name, previous_commit=None):
        """Return the number and the head of the pull request of `name`, once that has moved."""

        def find_push():
            view = rig.get_status(name)
            assert view["state"] in ("waiting", "queued", "running", "in_review"), view
            if view["state"] == "in_review" and "pull_request" in view:
                number = view["pull_request"]["number"]
                return (head := repository.get_head(number)) != previous_commit and (number, head)
            return None

        return poll_until(find_push)

    def accept_commit(number, commit):
        repository.set_status(commit, "success")
        repository.add_review(number, "writer", "APPROVED")

    argv = [*rig.command, "run", rig.root / "backlog.toml"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(argv, cwd=rig.folder, env=rig.env, **options) as run:
        try:
            poll_until(
                lambda: rig.run_git("branch", "--list", "hive/lexer") or run.poll() is not None
            )
            assert run.poll() is None, run.stdout.read()
            parser_number, parser_commit = wait_for_push("parser")
            lexer_number, lexer_commit = wait_for_push("lexer")
            for process in rig.list_subagent_processes():
                with suppress(psutil.Error):
                    if process.name() != "git" and not process.name().startswith("git-"):
                        assert gitea.token not in process.environ().values(), process.cmdline()

            rig.kill_daemon()
            repository.set_status(parser_commit, "failure", "test_parse failed")
            repository.add_review(lexer_number, "stranger", "COMMENT", "", [("lexer", "UNTRUSTED")])
            repository.add_review(lexer_number, "writer", "REQUEST_CHANGES", "Rename the lexer.")
            rig.serve()

            accept_commit(*wait_for_push("lexer", lexer_commit))
            assert rig.get_status("docs")["state"] == "waiting"
            accept_commit(*wait_for_push("parser", parser_commit))
            accept_commit(*wait_for_push("docs"))
            output = run.communicate(timeout=90)[0]
        finally:
            run.kill()
    assert run.returncode == 0, output

    assert "> test_parse failed" in parser_script.requests[-1].text
    assert "> Rename the lexer." in lexer_script.requests[-1].text
    assert {pull["title"]: pull["merged"] for pull in repository.list_pulls()} == dict.fromkeys(
        ["Add the parser", "Add the lexer", "Document the parser"], True
    )
    assert len(repository.list_pulls()) == 3
    files = (f"origin/main:{name}" for name in ("parser", "lexer", "docs"))
    assert rig.run_git("show", *files).split() == ["fixed", "renamed", "fixed"]
    assert rig.run_git("rev-parse", "main") == local_tip
    view = rig.get_status("parser")
    assert view["state"] == view["pull_request"]["state"] == "merged"
    assert (view["pull_request"]["number"], view["pull_request"]["checks"]) == (
        parser_number,
        "passed",
    )

    requests = str([request.body for request in rig.api.requests])
    assert "UNTRUSTED" not in requests
    stored_files = [path for path in rig.home.path.rglob("*") if path.is_file()]
    written_data = b"".join(path.read_bytes() for path in [*stored_files, rig.stderr_path])
    written_data += (requests + output).encode()
    assert gitea.token.encode() not in written_data
    assert base64.b64encode(f"x-access-token:{gitea.token}".encode()) not in written_data
    for name in ("docs", "parser", "lexer"):
        rig.call("remove", name=name)
    assert not rig.run_git("branch", "--list", "hive/*")


def test_doctor_checks_the_token(rig, gitea):
    def check_forge(code):
        checks = run_json_command(rig, "doctor", code=code)["checks"]
        return next(check for check in checks if check["name"] == "forge")

    configure_forge(rig, gitea, "0" * 40)
    assert "401" in check_forge(1)["detail"]
    configure_forge(rig, gitea, gitea.token)
    assert check_forge(0)["detail"] == f"{gitea.host}: the token is accepted"
    rig.commit_files({"README": "Project\n"})
    repository = gitea.create_repository()
    rig.run_git("remote", "add", "origin", repository.clone_url)
    assert f"may push to {repository.name}" in check_forge(0)["detail"]
    repository.call("DELETE", "/collaborators/bot")
    assert "may not push" in check_forge(1)["detail"]
