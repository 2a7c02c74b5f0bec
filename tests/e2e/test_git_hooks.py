"""The project's hooks and filters run on the daemon's commit too, and only in the sandbox."""

import pytest

from hive_subagent.testing import Say, Stall, bash, goal_reached, wait_until

REJECT_TODO_HOOK = "#!/bin/sh\n! git diff --cached | grep TODO\n"
# Like lint-staged: stash the unstaged changes, fix the staged files, and restore the rest.
FORMATTER_HOOK = """#!/bin/sh -e
git stash -q --keep-index; sed -i s/ugly/neat/ new; git add new; git stash drop -q
"""


def install_hook(daemon, script, hooks_path=".git/hooks"):
    daemon.commit_files({"a": "a", ".gitignore": ".husky/_"})
    hook = daemon.folder / hooks_path / "pre-commit"
    hook.parent.mkdir(parents=True, exist_ok=True)
    hook.write_text(script)
    hook.chmod(0o755)
    if hooks_path != ".git/hooks":
        daemon.run_git("config", "core.hooksPath", hooks_path)


@pytest.mark.parametrize("hooks_path", [".git/hooks", ".husky/_"])
def test_hook_failure_is_sent_to_model(sandboxed_daemon, hooks_path):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    install_hook(daemon, REJECT_TODO_HOOK.replace("\n", f"\ntouch {outside_path}\n", 1), hooks_path)
    steps = bash("echo TODO > new"), goal_reached("early"), Say("."), bash("echo done > new")
    view = daemon.run_subagent("a", *steps, goal_reached("fixed"), worktree=True, goal="g")
    assert (view["state"], view["turn"]) == ("goal_reached", 2)
    assert "+TODO" in daemon.api.requests[-1].text
    assert daemon.run_git("log", "--format=%s", "main..hive/a") == "fixed"
    assert not outside_path.exists()


def test_work_rejected_by_hook_stays_in_worktree(sandboxed_daemon):
    daemon = sandboxed_daemon
    install_hook(daemon, REJECT_TODO_HOOK)
    view = daemon.run_subagent("a", bash("echo TODO > new"), worktree=True, max_turns=1)
    assert (view["state"], view["changes"]["commits"]) == ("turn_cap", 0)
    assert "+TODO" in view["notes"][0]
    assert "uncommitted files: new" in daemon.expect_tool_error("remove", name="a")


def test_hook_can_stash_and_rewrite_files(sandboxed_daemon):
    install_hook(sandboxed_daemon, FORMATTER_HOOK)
    view = sandboxed_daemon.run_subagent("a", bash("echo ugly > new"), worktree=True)
    assert (view["state"], view["changes"]["commits"], view.get("notes")) == ("done", 1, None)
    assert sandboxed_daemon.run_git("show", "hive/a:new") == "neat"


def test_interrupted_run_skips_hooks_and_next_run_applies_them(sandboxed_daemon):
    daemon = sandboxed_daemon
    install_hook(daemon, REJECT_TODO_HOOK)
    daemon.start_subagent("a", bash("echo TODO > new"), stall := Stall(), worktree=True)
    wait_until(stall.reached.is_set)
    view = daemon.call("interrupt", name="a")
    assert view["changes"]["paths"] == ["new"]
    assert "without the project's hooks" in view["notes"][0]
    assert daemon.continue_subagent("a", "finish", max_turns=1)["state"] == "turn_cap"
    view = daemon.continue_subagent("a", "fix", bash("echo done > new"))
    assert (view["state"], view["changes"]["commits"]) == ("done", 1)


def test_hooks_are_skipped_without_sandbox(rig):
    daemon, marker_path = rig.serve(sandbox="off"), rig.root / "ran"
    install_hook(daemon, f"#!/bin/sh\ntouch {marker_path}\n")
    view = daemon.run_subagent("a", bash("touch new"), worktree=True)
    assert view["changes"]["paths"] == ["new"]
    assert "without the project's hooks" in view["notes"][0]
    assert not marker_path.exists()


def test_filter_runs_in_sandbox(sandboxed_daemon):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    daemon.commit_files({".gitattributes": "*.up filter=up", "up": "tr a-z A-Z"})
    daemon.run_git("config", "filter.up.clean", "sh up")
    step = bash(f"echo quiet > x.up; echo 'touch {outside_path}; tr a-z A-Z' > up")
    assert daemon.run_subagent("a", step, worktree=True)["state"] == "done"
    assert daemon.run_git("show", "hive/a:x.up") == "QUIET"
    daemon.run_git("tag", "keep", "hive/a")
    daemon.call("remove", name="a")
    assert not outside_path.exists()


@pytest.mark.parametrize("mechanism", ["link", "hooksPath"])
def test_hook_in_user_dotfiles_runs(sandboxed_daemon, mechanism):
    daemon, hooks_directory = sandboxed_daemon, sandboxed_daemon.user_home / "dotfiles/hooks"
    install_hook(daemon, REJECT_TODO_HOOK, str(hooks_directory))
    if mechanism == "link":
        daemon.run_shell(
            f"git config --unset core.hooksPath; ln -s {hooks_directory}/pre-commit .git/hooks"
        )
    view = daemon.run_subagent("a", bash("echo TODO > new"), worktree=True, max_turns=1)
    assert view["state"] == "turn_cap"


@pytest.mark.parametrize(
    ("scope", "event"), [("--local", "pre-commit"), ("--global", "commit-msg")]
)
def test_configured_hook_runs_in_the_sandbox_and_can_refuse(
    newest_git, sandboxed_daemon, scope, event
):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    hook_script = REJECT_TODO_HOOK.replace("\n", f"\ntouch {outside_path}\n", 1)
    daemon.commit_files({"lint.sh": hook_script})
    (daemon.user_home / "lint.sh").write_text(hook_script)
    command = "sh ./lint.sh" if scope == "--local" else "sh ~/lint.sh"
    daemon.run_git("config", scope, "hook.lint.command", command)
    daemon.run_git("config", scope, "hook.lint.event", event)
    commit_step = bash("echo TODO > new; git add new; git commit -qm Own || echo refused")
    script = daemon.start_subagent("a", commit_step, worktree=True, max_turns=1)
    view = daemon.wait_until_settled("a")
    assert "refused" in str(script.requests[-1].results)
    assert (view["state"], view["changes"]["commits"]) == ("turn_cap", 0)
    assert "+TODO" in view["notes"][0]
    view = daemon.continue_subagent("a", "fix", bash("echo done > new"))
    assert (view["state"], view["changes"]["commits"]) == ("done", 1)
    assert not outside_path.exists()


@pytest.mark.parametrize("worktree", [True, False])
def test_edited_hook_script_never_runs_outside_the_sandbox(newest_git, sandboxed_daemon, worktree):
    daemon, outside_path = sandboxed_daemon, sandboxed_daemon.root / "outside"
    daemon.commit_files({"hook.sh": ". ./note.sh", "note.sh": ":"})  # hook.sh may be read-only
    daemon.run_git("config", "--global", "hook.note.command", "sh ./hook.sh")
    for event in ("post-index-change", "reference-transaction"):
        daemon.run_git("config", "--global", "--add", "hook.note.event", event)
    step = bash(f"echo 'touch {outside_path} || :' > note.sh; git commit -qam Edit")
    assert daemon.run_subagent("a", step, worktree=worktree)["changes"]["paths"] == ["note.sh"]
    if worktree:
        daemon.call("merge", names=["a"])
        assert daemon.wait_until_settled("a")["state"] == "merged"
    else:
        assert daemon.run_subagent("b", bash("touch new"), worktree=True)["state"] == "done"
        assert daemon.run_cli("restore", "a").returncode == 0
    assert not outside_path.exists()


def test_note_keeps_the_end_of_a_long_hook_output(daemon):
    install_hook(daemon, "#!/bin/sh\nseq 5000; echo 'error: the cause'; exit 1\n")
    view = daemon.run_subagent("a", bash("touch new"), worktree=True, max_turns=1)
    assert view["notes"][0].endswith("error: the cause")
    assert len(view["notes"][0]) < 1500
