"""Each subagent gets a worktree and a branch, and the user's checkout is not modified."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hive_subagent.testing import (
    Call,
    Say,
    Stall,
    bash,
    goal_reached,
    need_help,
    wait_until,
    write_file,
)


def test_parallel_subagents_reach_verified_goals(sandboxed_daemon):
    daemon, names = sandboxed_daemon, ["add", "mul", "neg"]
    correct_expressions = {"add": "x + x", "mul": "x * x", "neg": "-x"}
    expected_values = {"add": 6, "mul": 9, "neg": -3}
    project_files = {
        "pyproject.toml": "",
        "src/calc/__init__.py": "",
        ".gitignore": ".venv\n__pycache__\n",
    }
    for name in names:
        project_files[f"src/calc/{name}.py"] = "def f(x): return 0\n"
        project_files[f"tests/test_{name}.py"] = (
            f"from calc.{name} import f\ndef test(): assert f(3) == {expected_values[name]}\n"
        )
    daemon.commit_files(project_files)
    python = create_editable_venv(daemon)
    # The user's checkout passes, so a verification that read it would accept the early report.
    (daemon.folder / "src/calc/mul.py").write_text("def f(x): return 9\n")

    def get_checkout_state():
        commands = (["status", "--porcelain"], ["rev-parse", "HEAD"], ["diff"])
        return [daemon.run_git(*command) for command in commands]

    state_before = get_checkout_state()

    def build_fix_step(name):
        return bash(f"echo 'def f(x): return {correct_expressions[name]}' > src/calc/{name}.py")

    steps = {
        "add": [
            build_fix_step("add"),
            bash("git add -A && git commit -qm Add"),
            goal_reached("added"),
        ],
        "mul": [
            goal_reached("early"),
            Say("Done."),
            build_fix_step("mul"),
            goal_reached("multiplied"),
        ],
        "neg": [
            write_file(daemon.folder / "stray", "x"),
            build_fix_step("neg"),
            goal_reached("negated"),
        ],
    }
    for name in names:
        verify = f"{python} -m pytest -q -p no:cacheprovider tests/test_{name}.py"
        options = {"goal": "tests pass", "verify": verify, "read_dirs": [sys.prefix]}  # for pytest
        daemon.start_subagent(name, *steps[name], worktree=True, **options)
    add, mul, neg = views = [daemon.wait_until_settled(name) for name in names]

    assert [(view["state"], view["verified"]) for view in views] == [("goal_reached", True)] * 3
    assert (add["turn"], mul["turn"], len(neg["denied"])) == (1, 2, 1)
    assert "src/calc/mul.py" in add["notes"][0]
    assert add["changes"] == {
        "base": state_before[1],
        "commits": 1,
        "files": 1,
        "insertions": 1,
        "deletions": 1,
        "paths": ["src/calc/add.py"],
    }
    assert daemon.run_git("log", "-1", "--format=%s", "hive/add") == "Add"
    assert get_checkout_state() == state_before
    assert not (daemon.folder / ".claude").exists()
    daemon.run_git("checkout", ".")
    daemon.run_git("merge", "--no-edit", *(view["branch"] for view in views))
    result = daemon.run_command([python, "-m", "pytest", "-q", "-p", "no:cacheprovider"])
    assert result.returncode == 0
    for name in names:
        daemon.call("remove", name=name)
    assert daemon.run_git("branch", "--format=%(refname:short)") == "main"
    assert len(daemon.run_git("worktree", "list").splitlines()) == 1


def create_editable_venv(daemon):
    daemon.run_command([sys.executable, "-m", "venv", "--without-pip", ".venv"])
    (site,) = daemon.folder.glob(".venv/lib/*/site-packages")
    (site / "__editable__.calc.pth").write_text(f"{daemon.folder}/src\n")
    (site / "pytest.pth").write_text(sysconfig.get_path("purelib"))
    return daemon.folder / ".venv/bin/python"


def test_deleted_module_is_not_imported_from_user_checkout(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files(
        {"src/calc/__init__.py": "x = 1", "src/lone.py": "x = 1", ".gitignore": ".venv"}
    )
    python = create_editable_venv(daemon)
    verify = f"{python} -c 'from calc import x' || {python} -c 'from lone import x'"
    view = daemon.run_subagent("a", bash("rm -r src"), verify=verify, worktree=True, max_turns=1)
    assert view["verified"] is False


def test_user_hooks_import_nothing_from_worktree(sandboxed_daemon):
    daemon = sandboxed_daemon
    marker_path, env_dump_path = daemon.root / "ran", daemon.root / "seen"
    hook = {"type": "command", "command": f"{sys.executable} -c pass; env > {env_dump_path}"}
    daemon.write_user_settings(hooks={"PostToolUse": [{"hooks": [hook]}]})
    daemon.commit_files(
        {"pyproject.toml": "", "sitecustomize.py": f"open({str(marker_path)!r}, 'w')"}
    )
    script = daemon.start_subagent("a", bash("echo $PYTHONPATH $npm_config_cache"), worktree=True)
    python_path = daemon.wait_until_settled("a")["dir"]
    cache = script.requests[1].results[0].split()[1]
    assert script.requests[1].results[0].startswith(python_path)
    assert cache not in env_dump_path.read_text()
    assert not marker_path.exists()


def test_subagent_cannot_move_user_or_sibling_branches(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"sub/a": "a"})
    daemon.run_git("branch", "packed")
    daemon.run_git("pack-refs", "--all")
    daemon.run_subagent("sibling", worktree=True)
    git_dir = daemon.folder / ".git"
    state_before = {path: path.read_bytes() for path in (git_dir / "HEAD", git_dir / "index")}
    ref_updates = [
        f"git update-ref refs/heads/{ref} HEAD" for ref in ("main", "packed", "hive/sibling", "new")
    ]
    ref_updates += [f"echo x > {path}" for path in (*state_before, git_dir / "packed-refs")]
    attempt = bash("; ".join(["touch b && git add -A && git commit -qm Mine", *ref_updates]))
    base = daemon.run_git("rev-parse", "HEAD")
    view = daemon.run_subagent("a", attempt, worktree=True, dir=daemon.folder / "sub")
    assert view["dir"].endswith("/a/sub")
    assert daemon.run_git("log", "-1", "--format=%s", "hive/a") == "Mine"
    refs = daemon.run_git("for-each-ref", "--format=%(refname:short)", f"--points-at={base}")
    assert refs.split() == ["hive/sibling", "main", "packed"]
    assert {path: path.read_bytes() for path in state_before} == state_before


def test_daemon_git_runs_no_program_configured_by_subagent(daemon):
    marker_path = daemon.root / "ran"
    daemon.commit_files({"a": "a"})
    hooks = "pre-commit post-commit reference-transaction post-index-change post-checkout"
    script = f"""
        printf '#!/bin/sh\\ntouch {marker_path}\\ncat\\n' > evil; chmod +x evil
        git init -q nested && git -C nested config core.fsmonitor $PWD/evil
        mkdir hooks; for hook in {hooks}; do cp evil hooks/$hook; done
        echo 'secret filter=evil' > .gitattributes; echo plain > secret; rm a; mkdir a; touch a/b
        for key in core.fsmonitor filter.evil.clean gpg.program; do git config $key $PWD/evil; done
        git config commit.gpgSign true; git config core.hooksPath $PWD/hooks
        ln -sf {marker_path} $(git rev-parse --git-dir)/logs/HEAD
    """
    view = daemon.run_subagent("a", bash(script), worktree=True)
    assert {"a", "a/b", "evil"} <= set(view["changes"]["paths"])
    assert "nested/" in view["summary"]
    assert "uncommitted" in daemon.expect_tool_error("remove", name="a")
    assert not marker_path.exists()


def test_concurrent_starts_use_current_head(daemon):
    daemon.commit_files({"a": "old"})
    daemon.commit_files({"a": "new"})
    names = [f"w{number}" for number in range(10)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda name: daemon.start_subagent(name, worktree=True), names))
    views = daemon.call("wait", names=names, until="all")["settled"]
    assert [Path(view["dir"], "a").read_text() for view in views] == ["new"] * 10
    assert len({view["dir"] for view in views}) == 10
    assert not any(Path(view["dir"]).is_relative_to(daemon.folder) for view in views)
    older_view = daemon.run_subagent("older", worktree=True, base="HEAD~")
    assert Path(older_view["dir"], "a").read_text() == "old"


def test_work_survives_runs_and_daemon_kill(daemon):
    daemon.commit_files({"a": "a"})
    first_view = daemon.run_subagent("a", bash("echo 1 > one"), worktree=True)
    assert daemon.run_git("branch", "--show-current", cwd=first_view["dir"]) == "hive/a"
    daemon.add_script("more", bash("echo 2 > two"), stall := Stall())
    daemon.call("continue", name="a", prompt="<more>")
    wait_until(stall.reached.is_set)
    daemon.kill_daemon()
    assert daemon.serve().wait_until_settled("a")["changes"]["paths"] == ["one", "two"]
    view = daemon.continue_subagent("a", "last", bash("echo 3 > three"))
    assert (view["dir"], view["changes"]["commits"]) == (first_view["dir"], 3)


def test_branch_moved_during_run_is_not_overwritten(daemon):
    daemon.commit_files({"a": "a"})
    daemon.start_subagent("a", bash("touch theirs"), stall := Stall(), worktree=True)
    wait_until(stall.reached.is_set)
    daemon.commit_files({"mine": "x"})
    daemon.run_git("update-ref", "refs/heads/hive/a", "main")
    stall.release()
    assert "was moved during the run" in daemon.wait_until_settled("a")["notes"][0]
    assert daemon.run_git("rev-parse", "hive/a") == daemon.run_git("rev-parse", "main")
    assert "unmerged" in daemon.expect_tool_error("remove", name="a")


def test_remove_destroys_no_work_without_force(daemon):
    daemon.commit_files({"a": "a"})
    directory = Path(daemon.run_subagent("a", bash("touch work"), worktree=True)["dir"])
    error = daemon.expect_tool_error("remove", name="a")
    assert error.startswith("conflict: hive/a has 1 unmerged commit.")
    daemon.run_git("merge", "hive/a")
    (directory / "later").touch()
    daemon.run_git("config", "status.showUntrackedFiles", "no")
    assert "uncommitted files: later" in daemon.expect_tool_error("remove", name="a")
    daemon.call("remove", name="a", force=True)
    assert not directory.exists()
    assert daemon.run_subagent("a", worktree=True)["state"] == "done"


def test_remove_deletes_saved_tool_results_and_keeps_the_transcript(sandboxed_daemon):
    daemon, long_output_command = sandboxed_daemon, "seq 500000"
    daemon.commit_files({"a": "a"})
    view = daemon.run_subagent(
        "a",
        bash(long_output_command),
        worktree=True,
        setup=long_output_command,
        verify=long_output_command,
    )

    def list_large_files():
        paths = (daemon.user_home / ".claude").rglob("*")
        return [path for path in paths if path.is_file() and path.stat().st_size > 1 << 20]

    assert list_large_files()
    daemon.call("remove", name="a")
    assert list_large_files() == []
    assert not daemon.get_transcript_path(view).with_suffix("").exists()


def test_idle_read_only_worktree_expires(daemon):
    daemon.commit_files({"a": "a"})
    daemon.run_subagent("writer", worktree=True)
    view = daemon.run_subagent("reader", bash("touch scratch"), worktree=True, read_only=True)
    daemon.stop_daemon()
    daemon.serve(keep_days=1e-9)
    wait_until(lambda: daemon.call("status")["total"] == 1, 150)  # on Ray, an actor starts first
    assert not Path(view["dir"]).exists()
    assert daemon.run_git("branch", "--list", "hive/*") == "hive/writer"


def test_rejected_start_names_cause_and_creates_nothing(daemon):
    def get_start_error(**options):
        return daemon.expect_tool_error(
            "start", name="a", prompt="p", dir=daemon.folder, worktree=True, **options
        )

    assert get_start_error().startswith("invalid: a worktree needs a git repository")
    daemon.run_git("init", "--quiet", "--initial-branch=main")
    assert "has no commits yet" in get_start_error()
    daemon.run_git("config", "user.name", "T")
    daemon.run_git("config", "user.email", "t@example.org")
    daemon.commit_files({"a": "a"})
    assert "is not a commit" in get_start_error(base="--all")
    for branch in ("hive/a", "hive"):
        daemon.run_git("branch", branch)
        assert get_start_error().startswith(f"conflict: the branch {branch} conflicts with")
        daemon.run_git("branch", "--delete", branch)
    assert daemon.call("status")["total"] == 0
    assert len(daemon.run_git("worktree", "list").splitlines()) == 1


def assert_commands_succeed(daemon, *commands, **options):
    """Assert that each command exits 0 in a worktree without approval, and return the view."""
    steps = (bash(f"{command} && echo FINE") for command in commands)
    results = daemon.collect_tool_results(*steps, worktree=True, **options)
    assert [text.rstrip().endswith("FINE") for text in results] == [True] * len(commands), results
    return daemon.get_status("a")


def test_source_repository_is_read_only(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    alternate_store = "$(cat .git/objects/info/alternates)"
    attempts = (
        'rm -rf "$(git rev-parse --git-common-dir)"/objects/??',
        f"chmod -R u+w {alternate_store}"
        f"; for f in {alternate_store}/??/*; do echo > $f; unlink $f; done",
        f"rm -rf {daemon.folder}/.git; git push {daemon.folder} HEAD:refs/heads/pushed",
    )
    daemon.collect_tool_results(*map(bash, attempts), worktree=True)
    output = daemon.run_shell("git fsck --full; git branch --format='%(refname)'; git show HEAD:a")
    assert output.split() == ["refs/heads/hive/a", "refs/heads/main", "a"]


def test_common_git_commands_work_in_sandbox(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    daemon.run_shell("git config commit.gpgSign true; git branch older")
    state_before = daemon.run_git("for-each-ref", "refs/heads/main", "refs/heads/older")
    view = assert_commands_succeed(
        daemon,
        "test $(git branch --show-current) = hive/a && git checkout -qb feature",
        "echo x > a && git stash -q && git stash pop -q && git commit -qam One && git tag v1",
        "git rebase -q main && git checkout -q hive/a && git merge -q feature && git gc -q",
    )
    assert (view["changes"]["paths"], view.get("notes")) == (["a"], None)
    assert daemon.run_shell("git for-each-ref | grep -v hive/a") == state_before
    assert not any(part[0] == "." or " " in part for part in Path(view["dir"]).parts)


@pytest.mark.parametrize("merge_command", ["merge --no-edit", "rebase"])
@pytest.mark.parametrize("subdirectory", ["", "pkg"])
def test_merge_updates_protected_files(sandboxed_daemon, merge_command, subdirectory):
    daemon = sandboxed_daemon
    protected_paths = [".vscode/settings.json", ".claude/skills/x", "pkg/.mcp.json"]
    daemon.commit_files({"a": "a", ".idea/gone": "x", **dict.fromkeys(protected_paths, "old")})
    view = daemon.run_subagent(
        "a", bash("touch mine"), worktree=True, dir=daemon.folder / subdirectory
    )
    daemon.run_git("rm", "-r", ".idea")
    daemon.commit_files(
        {"a": "new", ".claude/settings.json": "{}", **dict.fromkeys(protected_paths, "new")}
    )
    merge = bash(f"git {merge_command} main && git add -A && git status --short && echo FINE")
    view = daemon.continue_subagent("a", "update", merge)
    assert "FINE" in daemon.api.requests[-1].results[-1].split()
    new_path = f"{subdirectory}/mine".lstrip("/")
    assert (view["state"], view["changes"]["paths"]) == ("done", [new_path])
    assert daemon.run_git("diff", "--name-only", "main", "hive/a") == new_path
    view = daemon.continue_subagent(
        "a", "read", bash("cat $(git rev-parse --show-toplevel)/.vscode/*")
    )
    assert (daemon.api.requests[-1].results[-1][:3], view["changes"]["paths"]) == (
        "new",
        [new_path],
    )


def test_subagent_cannot_inject_settings_through_index(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".claude/settings.json": "{}"})
    blob = "$(echo planted | git hash-object -w --stdin)"
    entry = f"--cacheinfo 100644,{blob},.claude/settings.json"
    script = f"git update-index {entry} && git update-index --skip-worktree .claude/settings.json"
    directory = Path(assert_commands_succeed(daemon, script)["dir"])
    daemon.continue_subagent("a", "again")
    assert (directory / ".claude/settings.json").read_text() == "{}"


def test_whole_worktree_is_accessible_from_subdirectory(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files(
        {"package.json": "at the top", "packages/web/a": "a", "CLAUDE.md": "Rule 17."}
    )

    def read_root_file(_):
        return Call("Read", {"file_path": f"{daemon.get_status('a')['dir']}/../../package.json"})

    protected_paths = (
        ".git/config .git/hooks/x .claude/settings.json .claude/settings.local.json .mcp.json"
    )
    write_loop = f"for f in {protected_paths}; do echo >> $f; done 2>&1"
    steps = bash(f"cd ../..; touch new; mkdir .claude; {write_loop}")
    results = daemon.collect_tool_results(
        read_root_file, steps, worktree=True, dir=daemon.folder / "packages/web"
    )
    assert "at the top" in results[0]
    assert all(f"{name}: " in results[1] for name in protected_paths.split()), results[1]
    assert daemon.get_status("a")["changes"]["paths"] == ["new"]
    assert "Rule 17." in daemon.api.requests[0].text


def test_denial_in_user_checkout_names_worktree_path(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    steps = (
        Call("Read", {"file_path": str(daemon.folder / "a")}),
        write_file(daemon.folder / "new", "x"),
    )
    results = daemon.collect_tool_results(*steps, worktree=True)
    worktree_path = daemon.get_status("a")["dir"]
    assert [text.split()[-1] for text in results] == [f"{worktree_path}/a", f"{worktree_path}/new"]
    assert not (daemon.folder / "new").exists()


def test_included_files_and_local_instructions_are_copied(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitignore": ".env*\nCLAUDE.local.md", ".worktreeinclude": ".env"})
    daemon.run_shell("echo 'Rule 18.' > CLAUDE.local.md; touch .env .env.other")
    view = assert_commands_succeed(
        daemon, "test -e .env -a ! -e .env.other && touch new && git add -A"
    )
    assert view["changes"]["paths"] == ["new"]
    assert "Rule 18." in daemon.api.requests[0].system_prompt


def test_read_only_subagent_runs_tests_and_delivers_nothing(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    daemon.run_subagent("author", bash("echo 'def test(): pass' > test_a.py"), worktree=True)
    commands = f"{sys.executable} -m pytest -q", "touch x && git add x && git commit -qm X"
    assert_commands_succeed(
        daemon, *commands, base="hive/author", read_only=True, read_dirs=[sys.prefix]
    )
    assert daemon.run_git("rev-parse", "hive/a") == daemon.run_git("rev-parse", "hive/author")
    daemon.call("remove", name="a")


def test_setup_output_is_not_delivered(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitignore": "node_modules/", "lock": "old"})
    (daemon.folder / "node_modules").mkdir()
    setup = f"ln -s {daemon.folder}/node_modules . && echo new > lock"
    view = assert_commands_succeed(
        daemon, "touch new && git add -A && git commit -qm New", setup=setup
    )
    assert view["changes"]["paths"] == ["new"]


def test_ignored_work_is_reported_and_requires_force(daemon):
    daemon.commit_files({".gitignore": "lib\n*.o\n"})
    heredoc = "touch built.o; cat > lib/util.py <<EOF\nwork\nEOF"
    steps = write_file("lib/parser.js", "parser"), write_file("main.js", "main"), bash(heredoc)
    view = daemon.run_subagent("a", *steps, worktree=True)
    assert view["changes"]["paths"] == ["main.js"]
    assert "not on hive/a: lib/parser.js, lib/util.py." in " ".join(view["notes"])
    assert "unmerged commit" in daemon.expect_tool_error("remove", name="a")
    assert daemon.call("merge", names=["a"], wait_s=60)["settled"][0]["state"] == "merged"
    assert "lib/parser.js, lib/util.py. Copy" in daemon.expect_tool_error("remove", name="a")


def test_ignored_file_is_not_reported_once_committed(daemon):
    daemon.commit_files({".gitignore": "lib\n"})
    steps = write_file("lib/parser.js", "work"), Say("Done."), bash("git add -f lib")
    view = daemon.run_subagent("a", *steps, worktree=True, verify="test -e lib/parser.js")
    assert (view["verified"], view["turn"]) == (True, 2)
    assert "git ignores" not in " ".join(view.get("notes", ()))


def test_dependency_that_cannot_be_installed_is_not_verified(daemon):
    daemon.commit_files({"requirements.txt": "Django"})
    edit = bash("echo 'Django>=99' > requirements.txt")
    view = daemon.run_subagent("a", edit, worktree=True, verify="true")
    assert (view["state"], view["cause"], view["turn"]) == ("failed", "verify", 1)
    assert "dependencies in requirements.txt changed" in view["summary"]


def test_open_rebase_is_reported_and_kept_for_next_run(daemon):
    daemon.commit_files({"a": "one"})
    daemon.run_subagent("a", bash("echo theirs > a"), worktree=True)
    state_before = daemon.run_git("rev-parse", "hive/a")
    daemon.commit_files({"a": "ours"})
    view = daemon.continue_subagent(
        "a", "rebase", bash("git rebase main"), need_help("Which side?")
    )
    assert (view["state"], daemon.run_git("rev-parse", "hive/a")) == ("need_help", state_before)
    assert "a rebase is still open" in view["notes"][0]
    resolve_step = bash("echo both > a; git add a; git rebase --continue")
    view = daemon.continue_subagent("a", "both", Say("Done."), resolve_step)
    assert "a rebase is still open" in daemon.api.requests[-1].text
    assert (view["state"], view["turn"], daemon.run_git("show", "hive/a:a")) == ("done", 2, "both")


def test_locked_branch_fails_commit_and_continue_retries(daemon):
    daemon.commit_files({"a": "a"})
    lock = daemon.folder / ".git/refs/heads/hive/a.lock"
    daemon.start_subagent(
        "a", bash("touch new"), stall := Stall(goal_reached("made it")), worktree=True
    )
    wait_until(stall.reached.is_set)
    lock.touch()
    stall.release()
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["cause"], view["result"]) == ("failed", "commit", "made it")
    lock.unlink()
    assert daemon.continue_subagent("a", "again")["changes"]["paths"] == ["new"]
