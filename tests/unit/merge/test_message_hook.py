"""The project's commit-msg hook can edit or reject the message of each merge commit."""

import pytest

from hive_subagent.core.events import MergeCompleted
from hive_subagent.git.repository import Repository
from hive_subagent.merge import message_hook

CONVENTIONAL_COMMIT_HOOK = (
    'head -1 "$1" | grep -qE "^(feat|fix): " || { echo expected a type; exit 1; }'
)


def install_hook(project, body=CONVENTIONAL_COMMIT_HOOK, directory=".git/hooks"):
    hook = project.directory / directory / "commit-msg"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{body}\n")
    hook.chmod(0o755)


def start_diverged_subagent(project, script="touch new"):
    agent = project.start_subagent()
    agent.deliver_work(script)
    project.commit_changes("touch later")
    return agent


@pytest.mark.parametrize("squash", [False, True])
def test_rejected_message_blocks_merge_until_message_is_given(project, squash):
    agent = start_diverged_subagent(project)
    install_hook(project)
    before = project.run_shell("git rev-parse main")
    result = agent.merge_branch(squash=squash, report="Add a cart")
    assert "rejected 'Add a cart'" in result.merge_error
    assert ("expected a type" in result.merge_error, "message" in result.hint) == (True, True)
    assert "rejected 'bad'" in agent.merge_branch(squash=squash, message="bad").merge_error
    assert project.run_shell("git rev-parse main") == before
    agent.merge_branch(squash=squash, message="feat: add a 'cart' for $(id)\n\nCloses: #1")
    assert project.run_shell("git log -1 --format=%B").startswith(
        "feat: add a 'cart' for $(id)\n\nCloses: #1\nSubagent: a"
    )


def test_subject_of_first_commit_replaces_rejected_report(project):
    agent = start_diverged_subagent(
        project, "touch new; git add new; git commit -qm 'feat: add a cart'"
    )
    install_hook(project)
    agent.merge_branch(squash=True, report="I added the cart.")
    assert project.run_shell("git log -1 --format=%s") == "feat: add a cart"


def test_hook_in_hooks_path_may_edit_message(project):
    install_hook(project, 'echo "Change-Id: I1" >> "$1"', ".githooks")
    project.commit_changes(":")
    agent = start_diverged_subagent(project)
    project.run_shell("git config core.hooksPath .githooks")
    agent.merge_branch(report="Add a cart")
    assert project.run_shell("git log -1 --format='%(trailers)'") == "Subagent: a\nChange-Id: I1"


@pytest.mark.parametrize(("subject", "is_reused"), [("feat: add a cart", True), ("cart", False)])
def test_single_commit_is_fast_forwarded_only_if_hook_accepts_it(project, subject, is_reused):
    install_hook(project)
    agent = project.start_subagent()
    agent.deliver_work(f"touch new; git add new; git commit --no-verify -qm '{subject}'")
    result = agent.merge_branch(report="feat: add a cart")
    assert isinstance(result, MergeCompleted)
    assert (result.commit == result.tip) == is_reused
    assert project.run_shell("git log -1 --format=%s") == "feat: add a cart"


def test_hook_defined_in_git_config_is_detected(project):
    repository = Repository(project.directory, project.directory / ".git")
    project.run_shell("git config hook.lint.command true; git config hook.lint.event pre-push")
    assert not project.run_job(message_hook.has_message_hook, repository)
    project.run_shell("git config --add hook.lint.event commit-msg")
    assert project.run_job(message_hook.has_message_hook, repository)


@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_hook_defined_in_git_config_runs_and_can_reject(newest_git, project, scope):
    agent = start_diverged_subagent(project)
    project.run_shell(
        f"git config {scope} hook.lint.command 'grep -q ^feat:'"
        f"; git config {scope} hook.lint.event commit-msg"
    )
    old_tip = project.run_shell("git rev-parse main")
    assert "rejected 'Cart'" in agent.merge_branch(message="Cart").merge_error
    assert project.run_shell("git rev-parse main") == old_tip
    agent.merge_branch(message="feat: add a cart")
    assert project.run_shell("git log -1 --format=%s") == "feat: add a cart"


def test_hooks_path_set_after_verification_applies_to_merge(project):
    install_hook(project, directory=".githooks")
    project.commit_changes(":")
    agent = start_diverged_subagent(project)
    agent.run_verification("true")
    project.run_shell("git config core.hooksPath .githooks")
    assert "rejected 'Cart'" in agent.merge_branch(message="Cart").merge_error


def test_update_with_no_accepted_message_is_concluded_by_commit_of_run(project):
    agent = start_diverged_subagent(project)
    assert agent.update_onto(message="").conflicts == ()
    assert agent.run_shell("cat .git/MERGE_HEAD") == project.run_shell("git rev-parse main")
    commit = agent.deliver_work().commit
    assert project.run_shell(f"git rev-parse {commit}^2") == project.run_shell("git rev-parse main")
