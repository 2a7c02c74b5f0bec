"""GitHub and GitHub Enterprise."""

import re
from typing import Any

from hive_subagent.forges import rest_forge
from hive_subagent.forges.api_client import ApiClient
from hive_subagent.forges.interface import (
    CiCheck,
    Comment,
    Description,
    ForgeError,
    PullRequestSnapshot,
)

_FAILED_CONCLUSIONS = ("failure", "timed_out", "startup_failure")
_PASSED_CONCLUSIONS = ("success", "neutral", "skipped")
_MERGEABLE_STATES = ("clean", "has_hooks")
_ENQUEUED_REASON = "it was added to the merge queue"
_LAST_ERROR_PATTERN = re.compile(r"(?s).*##\[error\][^\n]*")


class GitHubForge(rest_forge.RestForge):
    def __init__(self, client: ApiClient, repository: str) -> None:
        super().__init__(client, repository)
        self._enqueued_commits: set[str] = set()

    async def find_pull_requests(self, branch: str) -> list[PullRequestSnapshot]:
        head = f"{self._repository.partition('/')[0]}:{branch}"
        items = await self._client.list_items(f"{self._path}/pulls", head=head, state="all")
        # GitHub ignores `head` if it does not know the owner, as after a rename.
        return [
            rest_forge.parse_pull_request(item) for item in items if item["head"]["ref"] == branch
        ]

    async def list_checks(self, commit: str) -> list[CiCheck]:
        path = f"{self._path}/commits/{commit}/check-runs"
        check_runs = await self._client.list_items(path, "check_runs", filter="latest")
        statuses = await self._list_statuses(commit)
        return [
            *map(_parse_check_run, check_runs),
            *(rest_forge.parse_status(status, status["state"]) for status in statuses),
        ]

    async def read_log_tail(self, check: CiCheck, commit: str) -> str:
        if not check.job_reference:
            return ""
        try:
            log = await self._client.read_tail(
                f"{self._path}/actions/jobs/{check.job_reference}/logs"
            )
        except ForgeError:  # it has expired, or the token may not read it
            return ""
        # The steps that clean up after the failed one would fill the tail.
        return match[0] if (match := _LAST_ERROR_PATTERN.match(log)) else log

    async def list_comments(self, number: int) -> list[Comment]:
        reviews = await self._list_reviews(number)
        # A review that was submitted between the two requests waits for the next poll.
        submitted_ids = {review["id"] for review in reviews if review["state"] != "PENDING"}
        return rest_forge.list_change_requests(reviews, "CHANGES_REQUESTED") + [
            rest_forge.parse_line_comment(item, item.get("line") or item.get("original_line"))
            for item in await self._client.list_items(f"{self._path}/pulls/{number}/comments")
            if item["pull_request_review_id"] in {None, *submitted_ids}
        ]

    async def has_write_access(self, login: str, number: int) -> bool:
        return await self._has_write_permission(login)

    async def request_merge(
        self, pull_request: PullRequestSnapshot, description: Description, *, squash: bool
    ) -> str:
        path, head = f"{self._path}/pulls/{pull_request.number}", pull_request.head_commit
        if head in self._enqueued_commits:  # if the queue rejects it, a person has to decide
            return _ENQUEUED_REASON
        if pull_request.merge_state == "behind":
            body = {"expected_head_sha": head}
            return await self._try_write("PUT", f"{path}/update-branch", body) or "it is behind"
        # The endpoint lets an administrator bypass the rules, so the state has to decide.
        if pull_request.merge_state not in _MERGEABLE_STATES:
            return f"its merge state is {pull_request.merge_state}"
        body = {"sha": head, "commit_message": description.commit_body}
        body["commit_title"] = f"{description.title} (#{pull_request.number})"
        reason = ""
        # A branch's rules, such as linear history, may exclude a method that the repository allows.
        for method in await self._list_merge_methods(squash=squash):
            reason = await self._try_write("PUT", f"{path}/merge", body | {"merge_method": method})
            if not reason or "merge queue" in reason:
                break
        if "merge queue" not in reason:
            return reason
        body = {"sha": head, "merge_action": "merge_queue"}
        if await self._try_write("PUT", f"{path}/merge-async", body, 400, 404):
            return reason
        self._enqueued_commits.add(head)
        return _ENQUEUED_REASON


def _parse_check_run(data: Any) -> CiCheck:
    """A run that was cancelled or needs an action is pending: no change to the code fixes it."""
    conclusion, output = data["conclusion"], data["output"]
    is_failed, is_passed = conclusion in _FAILED_CONCLUSIONS, conclusion in _PASSED_CONCLUSIONS
    is_actions_job = (data["app"] or {}).get("slug") == "github-actions"
    return CiCheck(
        f"check:{data['id']}",
        data["name"],
        "failed" if is_failed else "passed" if is_passed else "pending",
        "\n".join(filter(None, [output["title"], output["summary"], output["text"]])),
        str(data["id"]) if is_actions_job else "",  # a job has the id of its check run
    )
