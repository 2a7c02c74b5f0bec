"""What is specific to Gitea, on a real one."""

import pytest

from tests.support import require_program

WAITING = "waiting for its pull request to be merged"
WORKFLOW = "on: pull_request\njobs: {unit: {runs-on: test, steps: [{run: make test}]}}\n"


@pytest.fixture
def delivery(gitea, open_delivery):
    return open_delivery("gitea", gitea.url, gitea.token)


@pytest.mark.parametrize("in_organization", [False, True])
def test_only_feedback_of_writers_reaches_the_model(delivery, gitea, project, in_organization):
    repository = gitea.create_repository(in_organization=in_organization)
    repository.connect_project(project.run_shell)
    delivery.start_subagent().deliver().wait_for_activity(WAITING).cancel_delivery()
    repository.call("PUT", "/collaborators/stranger", {"permission": "read"})
    repository.add_review(1, "stranger", "REQUEST_CHANGES", "UNTRUSTED", [("c", "UNTRUSTED")])
    repository.add_review(1, "stranger", "COMMENT", "UNTRUSTED", [("c", "UNTRUSTED")])
    repository.add_review(1, "writer", "REQUEST_CHANGES", "Rename it.", [("c", "Typo.")])
    prompt = delivery.deliver().wait_for_prompt()
    assert "writer requested changes:\n> Rename it." in prompt
    assert "writer commented:\n> c:1\n> Typo." in prompt
    assert "UNTRUSTED" not in prompt

    delivery.commit_work("echo fixed > c").deliver().wait_for_activity(WAITING)
    repository.call("PATCH", "/pulls/1", {"state": "closed"})
    assert delivery.wait_for_outcome().cause == "forge"


@pytest.mark.parametrize("is_private", [False, True])
def test_log_of_a_failed_job_and_a_conflict_reach_the_model(delivery, gitea, project, is_private):
    project.commit_changes(
        f"mkdir -p .gitea/workflows; echo '{WORKFLOW}' > .gitea/workflows/ci.yml"
    )
    repository = gitea.create_repository()
    repository.connect_project(project.run_shell, enable_push=True)
    if is_private:
        repository.call("PATCH", "", {"private": True})
        body = {"name": "logs", "scopes": ["write:repository"]}
        (project.root / "token").write_text(gitea.call("POST", "/users/owner/tokens", body)["sha1"])
    delivery.start_subagent().deliver().wait_for_activity("waiting for checks")
    for context in ("lint", "docs", "types"):  # more than one page
        repository.set_status(delivery.agent.commit, "success", context=context)
    repository.fail_next_job(["collected 3 items", "FAILED test_c"])
    assert "Its log ends:\n> collected 3 items\n> FAILED test_c" in delivery.wait_for_prompt()

    delivery.commit_work("echo fixed > c").deliver().wait_for_activity("waiting for checks")
    project.commit_changes("echo theirs > c")
    project.run_shell(f"git push -q {repository.owner_url} main")
    assert "conflicts with its base" in delivery.wait_for_prompt()


def test_auto_merge_obeys_protection_and_updates_the_branch(delivery, gitea, project):
    repository = gitea.create_repository()
    rules = {"enable_push": True, "required_approvals": 1, "block_on_outdated_branch": True}
    repository.connect_project(project.run_shell, **rules)
    issue = repository.call("POST", "/issues", {"title": "Unrelated"})
    report = (
        f"Add c for @writer.\n\nFixes #1. Closes {repository.name}#1. Fixes {issue['html_url']}"
    )
    delivery.start_subagent(auto_merge=True).start_run(report=report, squash=True)
    project.commit_changes("echo other > d")
    project.run_shell(f"git push -q {repository.owner_url} main")
    delivery.deliver().wait_for_activity("approvals")
    repository.add_review(2, "writer", "APPROVED")
    outcome = delivery.wait_for_outcome()
    assert project.run_shell("git rev-parse origin/main") == outcome.commit
    assert project.list_files("origin/main") == ["a", "b", "c", "d"]
    assert repository.call("GET", "/issues/1")["state"] == "open"
    assert not repository.call("GET", "/issues/1/timeline")


def test_push_uploads_lfs_objects_and_leaves_credential_helpers_alone(delivery, gitea, project):
    require_program("git-lfs")
    project.commit_changes("git lfs install --skip-repo; git lfs track '*.bin'")
    repository = gitea.create_repository()
    repository.connect_project(project.run_shell)
    repository.call("PATCH", "", {"private": True})
    credentials_path = project.root / "home/.git-credentials"
    credentials_path.write_text(credentials := f"http://bot:outdated@{gitea.host}\n")
    project.run_shell("git config --global credential.helper store")
    delivery.start_subagent("echo large > data.bin").deliver().wait_for_activity(WAITING)
    url = f"{gitea.url}/api/v1/repos/{repository.name}/media/data.bin?ref=hive/a"
    assert gitea.http.get(url, headers={"Authorization": f"token {gitea.token}"}).text == "large\n"
    assert credentials_path.read_text() == credentials
    assert gitea.token not in (project.directory / ".git/config").read_text()
