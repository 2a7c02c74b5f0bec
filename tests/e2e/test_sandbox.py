"""With default settings a subagent needs no approval, and writes only in its directory."""

import json
import os
import shlex
import sys
import zipfile

import pytest

from hive_subagent.testing import Call, Say, bash, goal_reached, wait_until, write_file
from tests.support import require_program, skip_without_sandbox

pytestmark = pytest.mark.usefixtures("launch_mode")


def read_file(path):
    return Call("Read", {"file_path": str(path)})


def list_files(directory):
    # os.walk, since a directory may be deleted during the walk.
    paths = (
        os.path.relpath(f"{parent}/{name}", directory)
        for parent, _, names in os.walk(directory)
        for name in names
    )
    return sorted(paths)


def test_commands_need_no_approval_and_write_only_in_work_directory(sandboxed_daemon):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    command = f'for f in $(echo one two); do X=$f; touch "$X"; done; touch $(echo {outside_path})'
    (output,) = daemon.collect_tool_results(bash(command))
    assert f"cannot touch '{outside_path}'" in output
    assert sorted(path.name for path in daemon.folder.iterdir()) == ["one", "two"]
    assert not outside_path.exists()
    assert "notes" not in daemon.get_status("a")


def test_secrets_are_denied_to_commands_and_file_tools(sandboxed_daemon):
    daemon = sandboxed_daemon
    sibling_view = daemon.run_subagent("sibling", goal_reached("private-words"))
    transcript = daemon.get_transcript_path(sibling_view)
    (daemon.folder / "link").symlink_to(daemon.home.path / "token")
    secret_paths = [
        daemon.home.path / "token",
        daemon.home.journal_path,
        transcript,
        daemon.folder / "link",
    ]
    dump_command = (
        f"cat {shlex.join(map(str, secret_paths))}; env; grep -rsa signal/mcp/ {daemon.root}"
    )
    connect_command = f"curl -sS --noproxy '*' -m 5 {daemon.url}/api/version"
    read_calls = map(read_file, [*secret_paths, "/proc/self/environ"])
    outputs = daemon.collect_tool_results(bash(dump_command), bash(connect_command), *read_calls)
    for secret in (daemon.home.token, "SQLite", "private-words", daemon.env["ANTHROPIC_API_KEY"]):
        assert secret not in str(outputs)
    assert f"{daemon.url}/signal/mcp/" not in str(outputs)
    assert "onnect" in outputs[1]
    assert outputs[2].endswith("Access to that path is denied.")


def test_saved_tool_output_is_readable(sandboxed_daemon):
    def read_saved_output(request):
        return read_file(
            next(word for word in request.results[0].split() if "tool-results" in word)
        )

    outputs = sandboxed_daemon.collect_tool_results(bash("seq 9000"), read_saved_output)
    assert "1999" in outputs[1]
    assert "denied" not in sandboxed_daemon.get_status("a")


@pytest.mark.parametrize("rule_source", ["user", "parent"])
def test_allow_rules_do_not_bypass_approval_outside_sandbox(sandboxed_daemon, rule_source):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    rules = ["Bash(touch:*)", "Bash(mkdir:*)", "Write", "Edit", "Read"]
    user_rules = rules if rule_source == "user" else []
    daemon.write_user_settings(
        permissions={"allow": user_rules}, sandbox={"excludedCommands": ["mkdir:*"]}
    )
    steps = [
        bash(f"touch {outside_path}", dangerouslyDisableSandbox=True),
        bash(f"mkdir {outside_path}"),
        write_file(outside_path, "x"),
        write_file(daemon.folder / ".." / "outside", "x"),
        read_file("/etc/hostname"),
    ]
    view = daemon.run_subagent(
        "a", *steps, bash(f"touch {outside_path}"), allowed_tools=[] if user_rules else rules
    )
    for step in steps:
        assert (view["state"], view["approval"]["tool"]) == ("needs_approval", step.tool)
        view = daemon.decide_approval(view, False)
    assert view["state"] == "done"
    assert not outside_path.exists()


def test_read_dirs_and_edit_rules_grant_access(sandboxed_daemon):
    daemon = sandboxed_daemon
    docs_directory, output_directory = daemon.root / "docs", daemon.root / "out"
    docs_directory.mkdir()
    (docs_directory / "a.txt").write_text("chapter one")
    options = {"read_dirs": [docs_directory], "allowed_tools": [f"Edit(/{output_directory}/**)"]}
    outputs = daemon.collect_tool_results(
        read_file(docs_directory / "a.txt"),
        write_file(output_directory / "b", "x"),
        bash(f"touch {docs_directory}/c"),
        **options,
    )
    assert "chapter one" in outputs[0]
    assert list_files(output_directory) == ["b"]
    assert list_files(docs_directory) == ["a.txt"]


def test_read_only_changes_no_file(sandboxed_daemon):
    daemon = sandboxed_daemon
    (daemon.folder / "a.txt").write_text("kept")
    steps = bash("cat a.txt; rm a.txt"), write_file(daemon.folder / "b", "x")
    outputs = daemon.collect_tool_results(
        *steps, bash("touch c", dangerouslyDisableSandbox=True), read_only=True
    )
    assert "kept" in outputs[0]
    assert [path.name for path in daemon.folder.iterdir()] == ["a.txt"]


@pytest.mark.parametrize("mode", ["off", "external"])
def test_read_only_without_sandbox_requires_approval_for_changes(rig, mode):
    daemon = rig.serve(sandbox=mode)
    view = daemon.run_subagent("a", bash("ls"), bash("touch b"), read_only=True)
    assert view["approval"]["input"]["command"] == "touch b"


def test_only_unlisted_host_requires_approval(sandboxed_daemon):
    daemon = sandboxed_daemon
    # The scripted API is the only server that tests may reach, so it acts as the external host.
    fetch_command = f"curl -sS --noproxy '' -d x {daemon.api.url}/probe"
    view = daemon.run_subagent("a", bash(fetch_command))
    assert view["approval"]["tool"] == "SandboxNetworkAccess"
    assert daemon.decide_approval(view, False)["denied"][0]["input"]["host"] == "127.0.0.1"
    options = {"allowed_domains": ["127.0.0.1"], "verify": f"{fetch_command} | grep 'not scripted'"}
    assert (
        "not scripted" in daemon.collect_tool_results(bash(fetch_command), name="b", **options)[0]
    )


def test_allowed_loopback_does_not_authorize_daemon_api(sandboxed_daemon):
    fetch_command = f"curl -sS --noproxy '' {sandboxed_daemon.url}/api/subagents"
    outputs = sandboxed_daemon.collect_tool_results(
        bash(fetch_command), allowed_domains=["127.0.0.1"]
    )
    assert "unauthorized" in outputs[0]


@pytest.mark.parametrize("trust_source", [None, "trusted_dirs", "claude"])
def test_project_hooks_run_only_if_trusted(rig, trust_source):
    skip_without_sandbox()
    marker_path = rig.root / "hook-ran"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker_path}"}]}]}
    rig.commit_files(
        {".claude/settings.json": json.dumps({"hooks": hooks}), "CLAUDE.md": "Rule 17."}
    )
    if trust_source == "claude":
        trust_record = {"projects": {str(rig.folder): {"hasTrustDialogAccepted": True}}}
        (rig.user_home / ".claude.json").write_text(json.dumps(trust_record))
    daemon = rig.serve(trusted_dirs=[str(rig.root)] if trust_source == "trusted_dirs" else [])
    assert daemon.run_subagent("a", verify="true")["state"] == "done"
    assert "Rule 17." in daemon.api.requests[0].text
    assert marker_path.exists() == bool(trust_source)


def test_untrusted_project_skill_runs_nothing_outside_sandbox(sandboxed_daemon):
    daemon, marker_path = sandboxed_daemon, sandboxed_daemon.root / "ran"
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {marker_path}"}]}]}
    frontmatter = (
        f"---\nname: x\ndescription: x\nallowed-tools: Bash\nhooks: {json.dumps(hooks)}\n---\n"
    )
    daemon.commit_files(
        {
            ".claude/skills/x/SKILL.md": f"{frontmatter}!`touch {marker_path}`",
            ".claude/agents/x.md": frontmatter,
        }
    )
    agent_call = Call(
        "Agent",
        {"subagent_type": "x", "description": "d", "prompt": "p", "run_in_background": False},
    )
    outputs = daemon.collect_tool_results(agent_call, Call("Skill", {"skill": "x"}), bash("true"))
    assert "'x' not found" in outputs[0]
    assert "Unknown skill" in outputs[1]
    assert not marker_path.exists()


def test_nested_agent_cannot_use_worktree_isolation(sandboxed_daemon):
    sandboxed_daemon.commit_files({"a": "a"})
    options = {"description": "d", "prompt": "p", "run_in_background": False}
    agent_call = Call("Agent", {**options, "isolation": "worktree"})
    (output,) = sandboxed_daemon.collect_tool_results(agent_call)
    assert "Drop isolation" in output


def test_common_development_commands_succeed(sandboxed_daemon):
    daemon, npm = sandboxed_daemon, require_program("npm")
    (daemon.user_home / ".config/git").mkdir(parents=True)
    (daemon.user_home / ".config/git/ignore").write_text("*.mine")
    package = {"scripts": {"test": "node -e 'console.log(6 * 7)'"}}
    daemon.commit_files(
        {
            "test_a.py": "def test_a(tmp_path): (tmp_path / 'f').touch()",
            "package.json": json.dumps(package),
            ".gitignore": ".venv\n__pycache__\n.pytest_cache\nindex\n.hypothesis\n",
        }
    )
    _publish_wheel(daemon.folder / "index")
    serve_command = f"{sys.executable} -m http.server -b 127.0.0.1 -d index 8123 2>/dev/null &"
    install_command = ".venv/bin/pip install --retries 9 --index-url http://127.0.0.1:8123 tiny"
    commands = [
        f"{sys.executable} -m pytest -q -p no:cacheprovider",
        f"{sys.executable} -m venv .venv",
        f"{serve_command} {install_command} && .venv/bin/python -c 'import tiny'",
        "npm test",
        "mkdir -p $XDG_CACHE_HOME/tool && touch new.py x.mine && git add -A && git commit -qm New",
    ]
    options = {
        "read_dirs": [sys.prefix],
        "env": {"PATH": f"{npm.rpartition('/')[0]}:{daemon.env['PATH']}"},
    }
    outputs = daemon.collect_tool_results(
        *(bash(f"{command} && echo FINE") for command in commands), **options
    )
    assert [text.rstrip().endswith("FINE") for text in outputs] == [True] * 5, outputs
    assert daemon.run_git("show", "--name-only", "--format=") == "new.py"
    assert daemon.run_git("status", "--porcelain") == ""


def _publish_wheel(index_directory):
    (index_directory / "tiny").mkdir(parents=True)
    with zipfile.ZipFile(index_directory / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


@pytest.mark.parametrize("ending", ["finish", "interrupt", "force", "kill daemon"])
def test_placeholders_are_removed(sandboxed_daemon, ending):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    initial_entries = list_files(daemon.folder), sorted(daemon.folder.iterdir())
    daemon.start_subagent("a", bash("true" if ending == "finish" else "sleep 6007"), Say("ok"))
    if ending == "finish":
        daemon.wait_until_settled("a")
    else:
        wait_until(lambda: daemon.find_processes("6007"))
        assert (daemon.folder / ".bashrc").exists()
    if ending == "kill daemon":
        daemon.kill_daemon()
    else:
        daemon.call("interrupt", name="a", force=ending == "force")
    wait_until(
        lambda: (list_files(daemon.folder), sorted(daemon.folder.iterdir())) == initial_entries
    )


def test_commands_require_approval_without_sandbox(rig):
    daemon = rig.serve(sandbox="off")
    daemon.add_script("a", bash("python3 -c 'print(6 * 7)'"))
    view = daemon.call("start", name="a", prompt="<a>", dir=daemon.folder)
    assert "commands need approval" in view["notes"][0]
    assert daemon.decide_approval(daemon.wait_until_settled("a"), True)["state"] == "done"
    assert daemon.api.requests[-1].results[0].startswith("42")


def test_bypass_permissions_requires_allow_bypass(rig):
    options = {"permission_mode": "bypassPermissions", "env": {"IS_SANDBOX": "1"}}
    daemon = rig.serve(sandbox="off")
    error = daemon.expect_tool_error("start", name="a", prompt="p", dir=rig.folder, **options)
    assert error.startswith("invalid: bypassPermissions needs the operator's allow_bypass")
    rig.stop_daemon()
    view = rig.serve(allow_bypass=True).run_subagent(
        "a", write_file(rig.root / "out", "x"), goal_reached("s"), **options
    )
    assert view["state"] == "goal_reached"
    assert "bypassPermissions" in view["notes"][0]
    assert (rig.root / "out").exists()


def test_dry_run_describes_launch_and_creates_nothing(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    options = {"model": "haiku", "worktree": True, "timeout_s": 9, "env": {"KEY": "hush"}}
    plan = daemon.call("start", name="a", prompt="p", dir=daemon.folder, dry_run=True, **options)
    assert (plan["model"], plan["sandbox"], plan["trusted"]) == ("haiku", "on", False)
    assert (plan["permission_mode"], plan["branch"]) == ("acceptEdits", "hive/a")
    assert plan["limits"] == {"max_turns": 5, "timeout_s": 9}
    assert "hush" not in str(plan)
    assert daemon.call("status")["total"] == 0
    assert daemon.run_git("branch", "--format=%(refname:short)") == "main"
    assert not daemon.list_subagent_processes()
