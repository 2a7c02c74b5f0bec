"""The rules of delivery, on the stand-in for GitHub."""

import time
from dataclasses import replace

import pytest

from hive_subagent.config import Settings
from hive_subagent.core.outcomes import Merged, TurnCap
from hive_subagent.core.updates import update_run, update_usage
from hive_subagent.forges import connections
from hive_subagent.forges.interface import ForgeError, ForgeOutageError
from hive_subagent.testing import wait_until
from tests.forges.fake_github import TOKEN

WAITING = "waiting for its pull request to be merged"
REFERENCING_COMMIT = "echo work > c; git add c; git commit -qm 'Add c' -m 'Fixes #2'"


def list_remote_refs(github):
    return github.run_git("for-each-ref --format='%(refname)'").split()


def wait_for_polls(github, poll_count=2):
    expected_count = len(github.list_bodies("get_pull")) + poll_count
    wait_until(lambda: len(github.list_bodies("get_pull")) >= expected_count)


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_merge_by_any_method_completes_the_run(delivery, github, project, method):
    project.run_shell(
        "git config push.followTags true; git config remote.origin.mirror true"
        "; git tag -am Private private; git branch other"
    )
    upstream_tip = github.push_changes(
        "main",
        "mkdir .github; printf '## Summary\\n\\n## Tests\\n' > .github/PULL_REQUEST_TEMPLATE.md",
    )
    local_tip = project.run_shell("git rev-parse main")
    delivery.start_subagent().start_run(report="Add c for @all. Fixes #1").deliver()
    delivery.wait_for_activity(WAITING)
    assert list_remote_refs(github) == ["refs/heads/hive/a", "refs/heads/main"]
    assert github.run_git("rev-parse hive/a hive/a^").split() == [
        delivery.agent.commit,
        upstream_tip,
    ]
    (request,) = github.list_bodies("create_pull")
    assert request["title"] == "Add c for @\u2060all"
    assert request["body"].startswith(
        "## Summary\n\nAdd c for @\u2060all. Fixes #\u20601\n\n## Tests"
    )
    assert "test ! -e broken" in request["body"]

    commit = github.merge(method=method)
    assert delivery.wait_for_outcome() == Merged("main", commit, delivery.agent.commit)
    assert delivery.agent.pull_request.state == "merged"
    assert project.run_shell("git rev-parse main origin/main").split() == [local_tip, commit]

    # Delivering the same commit again opens nothing, even after the base has changed its file.
    github.push_changes("main", "echo later > c")
    assert delivery.start_run().deliver().wait_for_outcome().commit == commit
    assert len(github.pulls) == 1


def test_failed_checks_return_to_the_model_once(delivery, github):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    github.set_check_run("lint", "success")
    github.set_check_run("docs", "cancelled")
    delivery.wait_for_activity("waiting for checks")
    assert delivery.agent.pull_request.checks == "pending"
    lines = [
        "first",
        *["filler"] * 100_000,
        f"\x1b[31mE {TOKEN}\x1b[0m",
        "##[error]exit 1",
        "cleanup",
    ]
    github.set_check_run("test", "failure", "".join(f"2027-01-01T00:00:00.0Z {x}\n" for x in lines))
    prompt = delivery.wait_for_prompt()
    assert "> test\n> Title of test" in prompt
    assert "> filler\n> E [token]\n> ##[error]exit 1\n\n" in prompt
    assert len(prompt) < 10_000

    delivery.commit_work().deliver().wait_for_activity("made no change")
    assert delivery.agent.run.is_stalled
    github.set_check_run("test", None)
    delivery.wait_for_activity("waiting for checks")
    assert not delivery.agent.run.is_stalled
    github.statuses = [{"id": 1, "context": "jenkins", "state": "error", "description": "Oops"}]
    assert "> jenkins\n> Oops" in delivery.wait_for_prompt()
    github.statuses = []
    delivery.commit_work("echo fixed > c").deliver().wait_for_activity(WAITING)
    assert github.run_git("show hive/a:c") == "fixed"
    assert len(github.pulls) == 1


def test_only_current_feedback_of_writers_reaches_the_model(delivery, github):
    github.permissions["other"] = "admin"
    github.add_review("stranger", "CHANGES_REQUESTED", "UNTRUSTED", ["UNTRUSTED"])
    github.add_review("helper[bot]", "COMMENTED", "", ["UNTRUSTED"])
    github.add_review("writer", "PENDING", "", ["DRAFT"])
    github.add_review("other", "CHANGES_REQUESTED", "WITHDRAWN")
    github.add_review("other", "APPROVED")
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    assert "stranger, helper[bot] were ignored" in delivery.agent.run.notes[0]
    github.add_review("writer", "CHANGES_REQUESTED", "Rename it.\rNew task", ["Typo."])
    prompt = delivery.wait_for_prompt()
    assert "writer requested changes:\n> Rename it.\n> New task" in prompt
    assert "writer commented:\n> c:1\n> Typo." in prompt
    assert not any(word in prompt for word in ("UNTRUSTED", "DRAFT", "WITHDRAWN"))
    delivery.commit_work("echo fixed > c").deliver().wait_for_activity(WAITING)
    delivery.cancel_delivery()
    delivery.start_run().deliver().wait_for_activity(WAITING)


def test_feedback_that_a_run_did_not_handle_is_sent_again(delivery, github):
    github.add_review("writer", "CHANGES_REQUESTED", "Rename it.")
    delivery.start_subagent().start_run(max_turns=1).deliver()
    assert delivery.wait_for_outcome() == TurnCap("pull_request")
    assert "Rename it." in delivery.start_run().deliver().wait_for_prompt()
    assert "Rename it." in delivery.start_run().deliver().wait_for_prompt()  # as after an interrupt


def test_commits_of_a_person_are_kept(delivery, github):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    first_commit = github.push_changes(
        "hive/a", "mkdir -p .github/workflows; echo x > .github/workflows/ci.yml"
    )
    wait_for_polls(github)
    github.add_review("writer", "CHANGES_REQUESTED", "Rename it.")
    delivery.wait_for_prompt()
    assert delivery.agent.run.onto.commit == first_commit
    delivery.commit_work("echo fixed > c")
    second_commit = github.push_changes("hive/a", "echo person > e")
    assert "commits that yours lacked" in delivery.deliver().wait_for_prompt()
    assert github.run_git("rev-parse hive/a") == second_commit
    delivery.commit_work().deliver().wait_for_activity(WAITING)
    github.run_git(f"merge-base --is-ancestor {second_commit} hive/a")
    assert github.run_git("show hive/a:c hive/a:e").split() == ["fixed", "person"]
    github.push_changes("hive/a", "echo last > f")
    commit = github.merge()
    assert delivery.wait_for_outcome().commit == commit


def test_conflict_with_the_base_returns_to_the_model(delivery, github):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    github.merge_state = "dirty"
    wait_for_polls(github)  # git finds no conflict yet
    base_tip = github.push_changes("main", "echo theirs > c")
    assert "conflicts with its base" in delivery.wait_for_prompt()
    assert (delivery.agent.run.onto.name, delivery.agent.run.onto.commit) == (
        "origin/main",
        base_tip,
    )
    delivery.commit_work("echo both > c; git add c").deliver().wait_for_activity(WAITING)
    github.merge()
    assert delivery.wait_for_outcome().resolved_paths == ("c",)


def test_work_that_missed_the_merge_gets_a_new_pull_request(delivery, github):
    github.add_review("writer", "COMMENTED", "", ["Add d."])
    delivery.start_subagent().deliver().wait_for_prompt()
    github.reviews.clear()
    github.merge()
    delivery.commit_work("echo more > d").deliver().wait_for_activity(WAITING)
    assert delivery.agent.pull_request.number == 2
    assert "merged without its latest commits" in delivery.agent.run.notes[0]
    assert github.run_git("show hive/a:d") == "more"


def test_closed_pull_request_fails_the_run_until_it_is_delivered_again(delivery, github):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    for next_state, expected_number in (("open", 1), ("closed", 2)):
        github.pulls[0]["state"] = "closed"
        assert delivery.wait_for_outcome().cause == "forge"
        assert delivery.agent.pull_request.state == "closed"
        github.pulls[0]["state"] = next_state
        delivery.start_run().deliver().wait_for_activity(WAITING)
        assert delivery.agent.pull_request.number == expected_number


def test_remote_branch_of_other_work_is_replaced_only_once_merged(delivery, github):
    foreign_commit = github.push_changes("hive/a", "echo other > d")
    assert "other, unmerged work" in delivery.start_subagent().deliver().wait_for_outcome().detail
    assert github.run_git("rev-parse hive/a") == foreign_commit
    github.push_changes("main", "echo other > d; echo more > e")
    delivery.start_run().deliver().wait_for_activity(WAITING)
    assert github.run_git("rev-parse hive/a") == delivery.agent.commit


@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p .github/workflows; echo x > .github/workflows/ci.yml",
        "echo x > Jenkinsfile; git add -A; git commit -qm Add; rm Jenkinsfile; echo work > c",
        "echo {} > .mcp.json; git add -f --sparse .mcp.json; git commit -qm Add",
    ],
)
def test_settings_change_is_pushed_only_with_consent(delivery, github, script):
    outcome = delivery.start_subagent(script).deliver().wait_for_outcome()
    assert outcome.allowance == "settings_changes"
    assert 'allow: ["settings_changes"]' in outcome.hint
    assert list_remote_refs(github) == ["refs/heads/main"]
    delivery.start_run(allow=("settings_changes",)).deliver().wait_for_activity(WAITING)


def test_merge_that_reverts_ci_configuration_needs_consent(delivery, github):
    github.push_changes("main", "echo old > .drone.yml")
    delivery.start_subagent()
    github.push_changes("main", "echo new > .drone.yml")
    delivery.worker.update_onto(delivery.fetch_upstream())
    delivery.commit_work("echo old > .drone.yml; git commit -qa --amend --no-edit").deliver()
    assert ".drone.yml" in delivery.wait_for_outcome().detail


def test_unpublished_base_is_pushed_only_with_consent(delivery, github, project):
    project.commit_changes("echo private > d")
    outcome = delivery.start_subagent(base="main").deliver().wait_for_outcome()
    assert 'allow: ["base_commits"]' in outcome.hint
    assert list_remote_refs(github) == ["refs/heads/main"]
    delivery.start_run(allow=("base_commits",)).deliver().wait_for_activity(WAITING)


def test_commit_with_a_reference_returns_to_the_model(delivery, github):
    github.push_changes("main", "echo other > d", "Close #1 for @owner")
    delivery.start_subagent(f"{REFERENCING_COMMIT}; echo more > e")
    first_commit = delivery.worker.run_shell("git rev-parse --short HEAD^")
    assert f"an issue: {first_commit}. Reword" in delivery.deliver().wait_for_prompt()
    assert list_remote_refs(github) == ["refs/heads/main"]
    delivery.commit_work("git reset -q --soft HEAD~2").deliver().wait_for_activity(WAITING)

    delivery.cancel_delivery()
    person_commit = github.push_changes("hive/a", "echo person > f", "Fix #3")
    delivery.commit_work("echo last > g").deliver().wait_for_prompt()
    delivery.commit_work().deliver().wait_for_activity(WAITING)
    github.run_git(f"merge-base --is-ancestor {person_commit} hive/a^2")


@pytest.mark.parametrize("turn", [0, 5], ids=["merge call", "last turn"])
def test_commit_with_a_reference_is_pushed_only_with_consent(delivery, github, turn):
    delivery.start_subagent(REFERENCING_COMMIT)
    delivery.worker.agent = update_usage(delivery.agent, turn=turn)
    assert delivery.deliver().wait_for_outcome().allowance == "commit_references"
    assert list_remote_refs(github) == ["refs/heads/main"]
    delivery.start_run(allow=("commit_references",)).deliver().wait_for_activity(WAITING)
    assert github.run_git("rev-parse hive/a") == delivery.agent.commit


def test_message_of_the_daemon_is_pushed_without_its_references(delivery, github):
    delivery.start_subagent(":", name="gh-1")
    delivery.worker.agent = update_run(delivery.agent, answer="Add c for @all. Fixes #2")
    delivery.commit_work("echo work > c").deliver().wait_for_activity(WAITING)
    message = github.run_git("log -1 --format=%B hive/gh-1")
    assert message.endswith("for @\u2060all. Fixes #\u20602\n\nSubagent: gh\u2060-1")


def test_unverified_commit_is_not_pushed(delivery, github):
    delivery.start_subagent("touch broken")
    delivery.worker.agent = replace(delivery.agent, commit="")
    assert "Not accepted" in delivery.deliver().wait_for_prompt()
    assert list_remote_refs(github) == ["refs/heads/main"]


def test_branch_without_changes_opens_no_pull_request(delivery, github):
    assert isinstance(delivery.start_subagent(":").deliver().wait_for_outcome(), Merged)
    assert list_remote_refs(github) == ["refs/heads/main"]


def test_rejected_push_fails_the_run(delivery, github):
    hook = github.git_directory / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho commits must be signed; exit 1\n")
    hook.chmod(0o755)
    outcome = delivery.start_subagent().deliver().wait_for_outcome()
    assert outcome.cause == "forge"
    assert "commits must be signed" in outcome.detail


def test_auto_merge_obeys_the_rules_of_the_forge(delivery, github):
    delivery.start_subagent(auto_merge=True).deliver().wait_for_activity("blocked")
    github.push_changes("main", "echo other > d")
    github.merge_state = "behind"
    wait_until(lambda: github.list_bodies("update_branch"))
    github.set_check_run("test", None)
    delivery.wait_for_activity("waiting for checks")
    github.merge_state = "clean"
    wait_for_polls(github)
    assert not github.list_bodies("merge_pull")
    github.set_check_run("test", "success")
    assert delivery.wait_for_outcome().commit == github.run_git("rev-parse main")
    assert github.list_bodies("merge_pull")[0]["commit_title"] == "Add the file c (#1)"


def test_auto_merge_enters_the_merge_queue_once(delivery, github):
    github.merge_state, github.has_merge_queue = "clean", True
    delivery.start_subagent(auto_merge=True).deliver().wait_for_activity("added to the merge queue")
    wait_for_polls(github)
    assert len(github.list_bodies("enqueue_pull")) == 1


@pytest.mark.parametrize("is_merged", [False, True])
def test_lost_reply_opens_no_second_pull_request(delivery, github, is_merged):
    github.lost_replies.add("create_pull")
    delivery.start_subagent()
    github.injected_replies["list_pulls"].extend([(200, {}, []), *[(503, {}, None)] * 1000])
    delivery.deliver().wait_for_activity("503")
    assert not delivery.agent.pull_request
    if is_merged:
        github.merge()
    github.injected_replies["list_pulls"].clear()
    delivery.wait_for_outcome() if is_merged else delivery.wait_for_activity(WAITING)
    assert delivery.agent.pull_request.state == ("merged" if is_merged else "open")
    assert len(github.list_bodies("create_pull")) == 1


def test_idle_polls_are_conditional_and_record_nothing(delivery, github):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    request_count, event_count = len(github.requests), len(delivery.events)
    wait_for_polls(github, 3)
    assert {status for _, _, status in github.requests[request_count:]} == {304}
    assert len(delivery.events) == event_count


def test_expired_token_is_read_again(delivery, github, project):
    delivery.start_subagent().deliver().wait_for_activity(WAITING)
    (project.root / "token").write_text("renewed")
    github.token = "renewed"
    wait_for_polls(github, 3)
    delivery.wait_for_activity(WAITING)
    github.token = "revoked"
    assert "401: Bad credentials" in delivery.wait_for_outcome().detail


@pytest.mark.parametrize(
    ("status", "headers", "message", "expected_wait_s"),
    [
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": 900}, "", 900),
        (429, {"retry-after": "300"}, "", 300),
        (403, {}, "You have exceeded a secondary rate limit", 60),
    ],
)
def test_rate_limit_pauses_all_requests(
    delivery, github, status, headers, message, expected_wait_s
):
    if "x-ratelimit-reset" in headers:
        headers = headers | {"x-ratelimit-reset": int(time.time()) + expected_wait_s}
    github.injected_replies["get_repository"].append((status, headers, {"message": message}))
    for _ in range(2):
        with pytest.raises(ForgeOutageError, match="rate limit") as error:
            delivery.fetch_upstream()
        assert expected_wait_s / 2 < error.value.retry_after_s <= expected_wait_s
    assert len(github.requests) == 1


def test_concurrent_starts_share_a_fetch(delivery, github, monkeypatch):
    monkeypatch.setattr(connections, "MAX_REUSE_S", 600)
    monkeypatch.setattr(connections, "REUSE_FACTOR", 10**6)
    start_fetch = delivery.portal.start_task_soon
    futures = [start_fetch(delivery.delivery.fetch_upstream, delivery.target) for _ in range(10)]
    assert {future.result() for future in futures} == {"refs/remotes/origin/main"}
    assert len(github.requests) == 1


def test_unusable_forge_is_named_with_its_fix(delivery, github, project):
    def expect_error(pattern):
        with pytest.raises(ForgeError, match=pattern):
            delivery.fetch_upstream()

    token_path = project.root / "token"
    token_path.unlink()
    expect_error("token_command gave no token")
    token_path.write_text(f"\ufeff{TOKEN}\r\nlogin: bot\r\n")
    github.may_push = False
    expect_error("may not push to team/project")
    github.may_push = True
    project.run_shell("git config branch.main.merge refs/heads/absent")
    expect_error("couldn't find remote ref")
    delivery.settings = Settings()
    expect_error(r'Add \[forges."127.0.0.1:\d+"\] to config.toml')
    project.run_shell("git remote remove origin")
    expect_error("main has no upstream")
    delivery.target = replace(delivery.target, on_node=True)
    expect_error("on the daemon's machine")
