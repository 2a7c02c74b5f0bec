"""With no worktree, the user's uncommitted work is restorable and the user's git works."""

import pytest

from hive_subagent.testing import ToolError, bash, wait_until

WAIT_SCRIPT = "touch started; until test -e go; do sleep 0.05; done"


def list_states(daemon, name):
    return daemon.send_request("GET", f"/api/subagents/{name}/states").json()["states"]


def test_restore_recovers_destroyed_uncommitted_work(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "old", "sub/b": "old"})
    daemon.run_shell("echo edited | tee a sub/b > new")
    stores_directory = "~/.local/share/hive-subagent-work/checkpoints"
    results = daemon.collect_tool_results(
        bash(f"git reset --hard; git clean -fd; rm -rf {stores_directory}/*; ls {stores_directory}")
    )
    assert "HEAD is now at" in results[0]
    assert daemon.get_status("a")["changes"]["paths"] == ["a", "new", "sub/b"]

    assert (
        "Restored 1 file" in daemon.run_cli("restore", "a", "b", cwd=daemon.folder / "sub").stdout
    )
    assert daemon.run_shell("cat sub/b a") == "edited\nold"
    restored = daemon.send_request("POST", "/api/subagents/a/restore").json()
    assert (restored["paths"], daemon.run_shell("cat a new")) == (["a", "new"], "edited\nedited")
    assert daemon.run_cli("restore", "a", "--undo").returncode == 0
    assert daemon.run_shell("cat a; ls") == "olda\nsub"
    daemon.call("remove", name="a")
    assert daemon.run_shell(f"find {stores_directory} -type f") == ""


def test_checkpoint_precedes_setup(daemon):
    (daemon.folder / "user").write_text("x")
    assert daemon.run_subagent("a", setup="rm user; false")["changes"]["paths"] == ["user"]
    daemon.send_request("POST", "/api/subagents/a/restore")
    assert (daemon.folder / "user").read_text() == "x"


def test_restore_is_refused_during_a_run_and_for_a_worktree(daemon):
    daemon.commit_files({"a": "a"})
    daemon.run_subagent("ended")
    daemon.run_subagent("isolated", worktree=True)
    daemon.start_subagent("live", bash(WAIT_SCRIPT))
    for name, status, expected_error in [
        ("live", 409, "is running"),
        ("ended", 409, "live still work"),
        ("isolated", 400, "has a worktree"),
    ]:
        response = daemon.send_request("POST", f"/api/subagents/{name}/restore")
        assert (response.status_code, expected_error in response.json()["error"]) == (status, True)


@pytest.mark.parametrize("worktree", [False, True])
def test_user_git_works_during_run_and_sees_no_placeholder(sandboxed_daemon, worktree):
    daemon = sandboxed_daemon
    tamper_script = "git config core.pager evil; echo '[core] pager = evil' >> .git/config"
    daemon.commit_files({".gitignore": "started\ngo", "plant": tamper_script})
    exclude = (daemon.folder / ".git/info/exclude").read_text()
    daemon.run_shell("git init -q --bare ../remote; git remote add origin ../remote")
    daemon.start_subagent("a", bash(f"sh plant; {WAIT_SCRIPT}"), worktree=worktree)
    directory = daemon.root / daemon.get_status("a")["dir"]
    wait_until((directory / "started").exists)
    daemon.run_shell("git config my.key value; git push -qu origin main; touch user; git add -A")
    assert (
        daemon.run_shell("git status --short; git config branch.main.remote") == "A  user\norigin"
    )
    (directory / "go").touch()
    assert daemon.wait_until_settled("a")["state"] == "done"
    assert "evil" not in (daemon.folder / ".git/config").read_text()
    assert (daemon.folder / ".git/info/exclude").read_text() == exclude


def test_concurrent_subagents_in_one_repository_run_all_commands(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    scripts = [
        daemon.start_subagent(name, *[bash("echo fine")] * 10, verify="true", max_turns=1)
        for name in "abc"
    ]
    assert [daemon.wait_until_settled(name)["state"] for name in "abc"] == ["done"] * 3
    assert [script.requests[-1].results for script in scripts] == [["fine"] * 10] * 3


@pytest.mark.parametrize("worktree", [False, True])
def test_repository_excludes_file_applies_in_sandbox(sandboxed_daemon, worktree):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    daemon.run_shell("echo '*.user' > ../ignore; git config core.excludesFile $PWD/../ignore")
    step = bash("touch x.user new && git add -A && git commit -qm New && git show --name-only")
    assert daemon.collect_tool_results(step, worktree=worktree)[0].split()[-2:] == ["New", "new"]


@pytest.mark.parametrize(
    "layout",
    [
        "git clone -q --bare . ../x.git; git -C ../x.git worktree add -q ../x",
        "git clone -q --separate-git-dir ../elsewhere . ../x",
        "git worktree add -q ../x",
    ],
)
def test_subagent_commits_with_separate_git_directory(sandboxed_daemon, layout):
    daemon, directory = sandboxed_daemon, sandboxed_daemon.root / "x"
    daemon.commit_files({"a": "a"})
    daemon.run_shell(
        f"{layout}; cd ../x; git config user.name T; git config user.email t@example.org"
    )
    daemon.run_shell("git config commit.gpgSign true", directory)
    tamper_script = (
        "cd $(git rev-parse --git-common-dir); echo '[my] key' >> config; touch hooks/planted"
    )
    daemon.collect_tool_results(
        bash(f"touch new && git add -A && git commit -qm New; {tamper_script}"), dir=directory
    )
    assert daemon.run_git("log", "-1", "--format=%s", cwd=directory) == "New"
    assert "my.key" not in daemon.run_git("config", "--list", cwd=directory)
    assert not list(daemon.root.glob("**/hooks/planted"))


def test_forged_git_file_grants_no_access_to_other_repository(sandboxed_daemon):
    daemon, directory = sandboxed_daemon, sandboxed_daemon.root / "x"
    daemon.commit_files({"a": "a"})
    daemon.run_shell(f"mkdir ../x; echo 'gitdir: {daemon.folder}/.git' > ../x/.git")
    daemon.collect_tool_results(bash("git branch planted"), dir=directory)
    assert daemon.run_git("branch", "--list", "planted") == ""


def test_subagent_in_home_cannot_delete_worktrees_or_checkpoints(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    worktree = daemon.run_subagent("sibling", worktree=True)["dir"]
    (daemon.user_home / "user").write_text("kept")
    (daemon.user_home / "wipe").write_text("rm -rf user hive-subagent-work .local")
    daemon.collect_tool_results(bash("sh wipe"), dir=daemon.user_home)
    assert daemon.run_shell("cat a; git status --short", worktree) == "a"
    daemon.send_request("POST", "/api/subagents/a/restore", json={"paths": ["user"]})
    assert (daemon.user_home / "user").read_text() == "kept"


def test_oversized_directory_fails_before_model_call(rig):
    rig.run_shell("truncate -s 2M large")
    view = rig.serve(sandbox="off", max_checkpoint_mb=1).run_subagent("a")
    assert (view["state"], rig.api.requests) == ("failed", [])
    assert "max_checkpoint_mb" in view["summary"]
    rig.stop_daemon()
    assert rig.serve(max_checkpoint_mb=0).continue_subagent("a", "again")["state"] == "done"


def test_saved_states_are_listed_and_restored_from_the_command_line(daemon):
    daemon.commit_files({"a": "old", ".gitignore": ".env"})
    daemon.run_shell("echo secret > .env")
    daemon.run_subagent("a", bash("cp a .env; rm a"))
    view = daemon.continue_subagent("a", "question", bash("ls"))
    assert view["changes"]["paths"] == [".env", "a"]
    daemon.run_shell("echo user > user.txt")
    for _ in range(2):
        assert daemon.run_cli("restore", "a").returncode == 0
    assert daemon.run_shell("cat .env; ls") == "secret\na"
    assert "changes" not in daemon.get_status("a")
    assert daemon.read_log("a")[-2]["text"].startswith("Restored 2 files")
    (state,) = list_states(daemon, "a")
    assert (state["state"], state["paths"]) == (1, [".env", "a", "user.txt"])
    assert "3 files: .env, a, user.txt" in daemon.run_cli("restore", "a", "--list").stdout
    assert daemon.run_cli("restore", "a", "--state", "1").returncode == 0
    assert daemon.run_shell("cat user.txt .env") == "user\nold"


def test_remove_and_expiry_keep_saved_state_with_only_copy_of_user_file(daemon):
    daemon.commit_files({"a": "old"})
    for name, user_script in [("kept", "echo user > notes"), ("expired", ":")]:
        daemon.run_subagent(name, bash("echo agent > a"))
        daemon.run_shell(user_script)
        assert daemon.run_cli("restore", name).returncode == 0
    with pytest.raises(ToolError, match=r"conflict: saved state 1 has the only copy .* of notes"):
        daemon.call("remove", name="kept")
    daemon.stop_daemon()
    daemon.serve(keep_days=1e-9)
    wait_until(lambda: daemon.call("status")["total"] < 2)
    assert [state["paths"] for state in list_states(daemon, "kept")] == [["a", "notes"]]
    daemon.call("remove", name="kept", force=True)


def test_large_ignored_path_is_write_protected_until_the_parent_allows_it(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitignore": "uploads", "site/index": "x"})
    daemon.run_subagent("a")  # its warm process must not serve the next run
    daemon.run_shell("mkdir site/uploads; truncate -s 300M site/uploads/video")
    uploads = daemon.folder / "site/uploads"
    steps = bash("git clean -fdx"), bash("mv site moved"), bash("rm -rf moved site")
    (blocked,) = daemon.continue_subagent("a", "clean", *steps)["blocked"]
    assert (blocked["option"], blocked["value"]) == ("unprotected_paths", str(uploads))
    assert (uploads / "video").stat().st_size == 300 << 20
    daemon.continue_subagent("a", "again", bash("git clean -fdx"), unprotected_paths=[str(uploads)])
    assert not uploads.exists()
