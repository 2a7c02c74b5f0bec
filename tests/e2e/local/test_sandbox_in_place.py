"""The sandbox of a subagent with no worktree, which shares its directory with the user's tools."""

import json
from pathlib import Path

from hive_subagent.testing import bash, goal_reached, wait_until, write_file
from tests.support import require_program


def test_hooks_in_working_tree_are_write_protected(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".husky/pre-commit": "old", "scripts/push": "old", "scripts/other": "old"})
    daemon.run_shell("git config core.hooksPath .husky/_; ln -s ../../scripts/push .git/hooks/")
    edit_script = "echo new | tee .husky/pre-commit .husky/pre-push scripts/push scripts/other"
    step = write_file(daemon.folder / ".husky/commit-msg", "approved")
    view = daemon.run_subagent("a", bash(f"{edit_script}; mv scripts moved"), step)
    assert view["state"] == "needs_approval"
    assert daemon.run_shell("git status --short") == "M scripts/other"
    assert daemon.decide_approval(view, True)["state"] == "done"
    assert (daemon.folder / ".husky/commit-msg").read_text() == "approved"


def test_missing_hooks_directory_is_protected_and_leaves_no_placeholder(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitignore": "started"})
    daemon.run_shell("git config core.hooksPath .githooks")
    daemon.start_subagent("a", bash("mkdir .githooks || touch started; sleep 600"))
    wait_until((daemon.folder / "started").exists)
    assert daemon.run_shell("git status --short") == ""
    for process in daemon.list_claude_processes():
        process.kill()
    wait_until(lambda: not (daemon.folder / ".githooks").exists())


def test_placeholders_do_not_fail_a_check(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    verify = "! ls -A | grep -vx -e .git -e a"
    view = daemon.run_subagent("a", goal_reached("Done"), verify=verify, max_turns=1)
    assert view["verified"]
    view = daemon.continue_subagent("a", "again", bash("touch stray"), goal_reached("Done"))
    assert not view["verified"]
    assert "stray" in json.dumps(view)
    assert ".bashrc" not in json.dumps(view)


def test_pnpm_adds_to_dependencies_from_user_store(sandboxed_daemon):
    daemon = sandboxed_daemon
    path = f"{Path(require_program('pnpm')).parent}:{daemon.env['PATH']}"
    daemon.commit_files({"package.json": "{}", ".gitignore": "node_modules"})
    for name in ("one", "two", "three"):
        manifest = json.dumps({"name": name, "version": "1.0.0"})
        daemon.run_shell(
            f"mkdir package; echo '{manifest}' > package/package.json; touch package/index.js;"
            f" tar czf {name}.tgz package; rm -r package"
        )
    daemon.run_shell(f"PATH={path} pnpm add --offline ./one.tgz")
    list_store = "find ~/.local/share/pnpm -type f -exec cksum {} +"
    store_files = daemon.run_shell(list_store)
    (output,) = daemon.collect_tool_results(bash("pnpm add ./two.tgz"), env={"PATH": path})
    assert "+ two" in output
    assert daemon.run_shell(list_store) == store_files
    daemon.run_shell(f"PATH={path}; pnpm add --offline ./three.tgz; node -r one -r two -e 0")
