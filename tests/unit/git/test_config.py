"""The daemon's git runs no script that a configuration names, however it is named."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hive_subagent.core.errors import ConflictError
from hive_subagent.core.events import MergeCompleted
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.config import allowlist
from hive_subagent.processes import jobs
from hive_subagent.sandbox.git_environment import UserGitConfig
from hive_subagent.workspace.clone import clone_plan
from tests.support import require_program
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell

HOOK_CONFIG = """[hook "note"]
command = sh {script}
event = post-index-change
event = reference-transaction
"""


@pytest.fixture
def script(project):
    """A tracked script that creates `marker`, and otherwise acts as `cat`."""
    path = project.directory / "note.sh"
    path.write_text(f"#!/bin/sh\ntouch {project.root}/marker\ncat\n")
    project.commit_changes("chmod +x note.sh")
    return path


@pytest.fixture
def marker(project):
    return project.root / "marker"


def run_both_lifecycles(project):
    """Exercise the daemon's git with and without a worktree. The test itself runs no git."""
    agent = project.start_subagent()
    project.run_job(clone_plan.get_uncommitted_file_notes, agent.agent.location.worktree)
    assert agent.run_verification("grep two a", "echo two > a").exit_code == 0
    assert [file["path"] for file in agent.get_diff()["files"]] == ["a"]
    assert isinstance(agent.merge_branch(squash=True), MergeCompleted)
    agent.remove_workspace()
    in_place = project.start_in_place()
    in_place.end_run("echo '# edited' >> note.sh; echo three > a; rm .git/refs/heads/side")
    in_place.restore_checkpoint()
    assert (project.directory / "a").read_text() == "two\n"
    assert (project.directory / ".git/refs/heads/side").exists()


@pytest.mark.parametrize(
    "source",
    ["local", "worktree", "global", "system", "include", "include_if", "count", "parameters"],
)
def test_configured_hooks_do_not_run(newest_git, project, script, marker, monkeypatch, source):
    project.run_shell("git branch side")
    path = project.root / "hooks.config"
    path.write_text(HOOK_CONFIG.format(script=script))
    commands = {
        "local": f"cat {path} >> .git/config",
        "worktree": f"git config extensions.worktreeConfig true; cp {path} .git/config.worktree",
        "global": f"cp {path} ~/.gitconfig",
        "include": f"git config include.path {path}",
        "include_if": f"git config --global includeIf.gitdir:{project.root}/.path {path}",
    }
    variables = {
        "system": {"GIT_CONFIG_SYSTEM": path, "GIT_CONFIG_NOSYSTEM": 0},
        "count": {
            "GIT_CONFIG_COUNT": 1,
            "GIT_CONFIG_KEY_0": "include.path",
            "GIT_CONFIG_VALUE_0": path,
        },
        "parameters": {"GIT_CONFIG_PARAMETERS": f"'include.path'='{path}'"},
    }
    project.run_shell(commands.get(source, ":"))
    for name, value in variables.get(source, {}).items():
        monkeypatch.setenv(name, str(value))
    run_both_lifecycles(project)
    assert not marker.exists()
    project.run_shell("git branch control")
    assert marker.exists()


def test_hook_added_by_merge_to_included_file_does_not_run(newest_git, project, script, marker):
    project.commit_changes("touch shared.config; git config include.path ../shared.config")
    agent = project.start_subagent()
    (agent.directory / "shared.config").write_text(HOOK_CONFIG.format(script=script))
    agent.deliver_work()
    assert isinstance(agent.merge_branch(), MergeCompleted)
    agent.remove_workspace()
    assert not marker.exists()


def test_other_configured_programs_do_not_run(project, script, marker):
    project.commit_changes(
        "printf 'a diff=x merge=x\\nb filter=x\\n' > .gitattributes; git branch side"
    )
    keys = (
        "filter.x.clean filter.x.smudge diff.x.textconv diff.x.command diff.external merge.x.driver"
        " core.fsmonitor core.alternateRefsCommand core.pager core.editor gpg.program"
    )
    project.run_shell(
        f"for key in {keys}; do git config $key {script}; done"
        "; git config filter.x.required true; git config log.showSignature true"
        "; touch -d tomorrow b"
    )
    run_both_lifecycles(project)
    assert not marker.exists()


def test_filter_configured_in_submodule_does_not_run(project, script, marker):
    project.commit_changes(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib"
        "; git config --file .gitmodules submodule.lib.ignore none; git branch side"
    )
    project.run_shell(
        f"git -C lib config filter.x.clean {script}; git config submodule.lib.ignore none"
        "; echo 'b filter=x' > .git/modules/lib/info/attributes; touch -d tomorrow lib/b"
    )
    run_both_lifecycles(project)
    assert not marker.exists()
    project.run_shell("git status")
    assert marker.exists()


@pytest.mark.parametrize("smudge", ["sh note.sh", "cat"])
def test_merge_writes_no_file_that_needs_unknown_smudge_filter(project, script, marker, smudge):
    agent = project.start_subagent()
    agent.deliver_work("echo two > a")
    project.commit_changes("echo 'a filter=x' > .gitattributes")
    project.run_shell(f"git config filter.x.smudge '{smudge}'; git config filter.x.required true")
    if smudge == "cat":
        assert isinstance(agent.merge_branch(), MergeCompleted)
    else:
        with pytest.raises(ConflictError, match=r"writing a in .* needs a smudge filter"):
            agent.merge_branch()
    assert (project.directory / "a").read_text() == ("two\n" if smudge == "cat" else "one\n")
    assert not marker.exists()


def test_git_lfs_runs_no_configured_extension(project, script, marker):
    require_program("git-lfs")
    project.commit_changes("git lfs install; git lfs track '*.bin'")
    project.run_shell(
        f"for key in clean smudge; do git config --global lfs.extension.x.$key {script}; done"
        "; git config --global lfs.extension.x.priority 0"
    )
    agent = project.start_subagent()
    commit_error = agent.deliver_work("echo large > new.bin").commit_error
    assert "clean filter 'lfs' failed" in commit_error.message
    assert not marker.exists()


def test_unknown_keys_are_invisible_even_if_added_later(project):
    project.run_shell(
        "git config future.command 'sh note.sh'; git config --global core.futureTool ./x"
    )
    env = project.run_job(Git(project.directory).build_environment)
    project.run_shell("git config future.later ./x")
    listing = subprocess.check_output(
        ["git", "config", "-l"], cwd=project.directory, env=env, text=True
    )
    assert "user.name=Test" in listing
    assert "future" not in listing


def test_signing_ignores_script_and_error_names_its_key(project, script, marker):
    project.run_shell(
        "git config gpg.format ssh"
        f"; git config gpg.ssh.program {script}"
        "; git config user.signingKey /nonexistent"
    )
    git = Git(project.directory, uses_network=True)
    with pytest.raises(GitError, match=r"gpg\.ssh\.program was ignored"):
        project.run_job(git, "commit-tree", "--gpg-sign", "HEAD^{tree}", input="Message")
    assert not marker.exists()


@pytest.mark.parametrize("key", ["remote.origin.uploadpack", "remote.origin.url"])
def test_partial_clone_fetch_runs_no_script(project, script, marker, key):
    project.commit_changes("echo old > a")
    project.commit_changes("echo two > a; git config uploadpack.allowFilter true")
    project.run_shell("git clone -q --filter=blob:none file://$PWD ../clone")
    clone, value = project.root / "clone", f"ext::{script}" if key.endswith("url") else script
    run_shell(f"git config protocol.allow always; git config {key} {value}", clone)
    content = project.run_job(Git(clone, uses_network=True).try_run, "cat-file", "blob", "HEAD~:a")
    assert content == (None if key.endswith("url") else "old")
    assert not marker.exists()


def test_installed_credential_helper_works_and_script_does_not_run(project, script, marker):
    credentials = project.root / "credentials"
    credentials.write_text("https://me:dummy@example.org\n")
    project.run_shell(
        f"git config --add credential.helper '!{script}'"
        f"; git config --add credential.helper 'store --file {credentials}'"
    )
    request = "protocol=https\nhost=example.org\n"
    assert "password=dummy" in project.run_job(
        Git(project.directory), "credential", "fill", input=request
    )
    assert not marker.exists()


@pytest.mark.parametrize(
    ("key", "value", "is_allowed"),
    [
        ("core.sshcommand", "ssh -i ~/.ssh/work -o IdentitiesOnly=yes -F /dev/null", True),
        ("core.sshcommand", "ssh -o ProxyCommand=./note.sh", False),
        ("core.sshcommand", "ssh -F ssh_config", False),
        ("core.sshcommand", "ssh -i $(./note.sh)", False),
        ("core.sshcommand", "sh note.sh", False),
        ("core.sshcommand", "./note.sh", False),
        ("credential.helper", "", True),
        ("credential.helper", "cache --timeout=3600", True),
        ("credential.helper", "!aws codecommit credential-helper $@", True),
        ("credential.https://github.com.helper", "!/usr/bin/gh auth git-credential", True),
        ("credential.helper", "store; ./note.sh", False),
        ("credential.helper", "!python3 -m helper", False),
        ("gpg.program", "gpg2", True),
        ("gpg.ssh.program", "/opt/1Password/op-ssh-sign", True),
        ("gpg.program", "/usr/..{script}", False),
        ("gpg.program", "linked-into-checkout", False),
        ("gpg.ssh.defaultkeycommand", "ssh-add -L", True),
        ("filter.lfs.process", "git-lfs filter-process", True),
        ("filter.lfs.process", "bin/git-lfs filter-process", False),
        ("lfs.customtransfer.x.path", "sh", False),
    ],
)
def test_program_allowlist(project, script, monkeypatch, key, value, is_allowed):
    (project.root / "bin").mkdir()
    (project.root / "bin/linked-into-checkout").symlink_to(script)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=os.pathsep)
    assert bool(allowlist.select_entries([(key, value.format(script=script))])) == is_allowed


def test_environment_names_no_program_in_checkout(project, script, monkeypatch):
    names = {"GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "SSH_ASKPASS", "GIT_EXTERNAL_DIFF"}
    for name in names:
        monkeypatch.setenv(name, str(script))
    monkeypatch.setenv("PATH", f".::{project.directory}/.venv/bin:/usr/bin")
    env = project.run_job(Git(project.directory).build_environment)
    assert (names & env.keys(), env["PATH"]) == (set(), "/usr/bin")


@pytest.mark.parametrize(
    "change",
    [
        "git config user.name New",
        "git config --global user.name New",
        "git config --file later.config user.name New",
        "git switch -qc work",
    ],
)
def test_config_is_listed_again_only_after_change(project, monkeypatch, change):
    project.run_shell(
        "git config --unset user.name; git config --global user.name Old; mkdir sub"
        "; git config include.path ../later.config; git config --file work.config user.name New"
        "; git config includeIf.onbranch:work.path ../work.config"
    )
    commands, run_subprocess = [], jobs.run_subprocess

    def record_command(argv, *arguments, **keywords):
        commands.append(argv[1])
        return run_subprocess(argv, *arguments, **keywords)

    def get_author():
        return project.run_job(Git(project.directory / "sub"), "var", "GIT_AUTHOR_IDENT").split()[0]

    monkeypatch.setattr(jobs, "run_subprocess", record_command)
    assert (get_author(), get_author()) == ("Old", "Old")
    assert commands == ["config", "var", "var"]
    project.run_shell(change)
    assert get_author() == "New"


def test_overlay_of_deleted_repository_is_removed(project):
    def get_overlay(name):
        project.run_shell(f"git init -q ../{name}")
        return Path(project.run_job(Git(project.root / name).build_environment)["GIT_COMMON_DIR"])

    overlay = get_overlay("first")
    shutil.rmtree(project.root / "first")
    assert overlay.exists()
    assert get_overlay("second").exists()
    assert not overlay.exists()


def test_reftable_repository_with_linked_worktree(newest_git, project):
    project.run_shell(
        "git clone -q --ref-format=reftable . ../x; git -C ../x worktree add -q ../linked"
    )
    run_shell(GIT_IDENTITY_SCRIPT, project.root / "x")
    agent = project.start_subagent(directory=project.root / "linked")
    agent.deliver_work("echo two > a")
    run_shell("git switch -q hive/a", project.root / "x")
    assert "checked out" in agent.begin_run().deliver_work("echo three > a").commit_error.message
    run_shell("git switch -q main", project.root / "x")
    agent.begin_run().deliver_work()
    assert isinstance(agent.merge_branch(), MergeCompleted)
    assert run_shell("git status --short; cat a", project.root / "linked") == "three"


def test_merge_follows_sparse_config_of_linked_worktree(project):
    project.commit_changes("mkdir in out; touch in/x out/x")
    project.run_shell("git worktree add -q ../linked; git -C ../linked sparse-checkout set in")
    agent = project.start_subagent()
    agent.deliver_work("touch in/new out/new")
    assert isinstance(agent.merge_branch("linked"), MergeCompleted)
    assert run_shell("git status --short; ls */new", project.root / "linked") == "in/new"


def test_removing_branch_removes_its_config(project):
    agent = project.start_subagent()
    project.run_shell("git branch -qu main hive/a")
    agent.remove_workspace()
    assert "hive/a" not in project.run_shell("git config --list")


def test_only_script_of_configured_hook_is_readable_in_sandbox(project):
    project.run_shell(
        "touch ~/lint.sh ~/token; git config hook.x.command 'sh -e ~/lint.sh ~/token'"
    )
    assert project.run_job(UserGitConfig, project.directory).referenced_paths == [
        project.root / "home/lint.sh"
    ]
