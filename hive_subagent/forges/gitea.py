"""Gitea and Forgejo."""

import re
from contextlib import suppress

from hive_subagent.forges import rest_forge
from hive_subagent.forges.interface import (
    CiCheck,
    Comment,
    Description,
    ForgeError,
    PullRequestSnapshot,
)

_RECENTLY_CLOSED_COUNT = 50
_JOB_PATH_PATTERN = re.compile(r"/actions/runs/\d+/jobs/\d+$")


class GiteaForge(rest_forge.RestForge):
    async def find_pull_requests(self, branch: str) -> list[PullRequestSnapshot]:
        path = f"{self._path}/pulls"  # it has no filter for the head branch
        items = await self._client.list_items(path, state="open")
        items += await self._client.get_json(
            path, state="closed", sort="recentupdate", limit=_RECENTLY_CLOSED_COUNT
        )
        # Unlike `ref`, `label` keeps the name of a deleted branch.
        return [
            rest_forge.parse_pull_request(item)
            for item in sorted(items, key=lambda item: -item["number"])
            if item["head"]["label"] == branch
            and item["head"]["repo_id"] == item["base"]["repo_id"]
        ]

    async def list_checks(self, commit: str) -> list[CiCheck]:
        return [
            rest_forge.parse_status(status, status["status"], status["target_url"] or "")
            for status in await self._list_statuses(commit)
        ]

    async def read_log_tail(self, check: CiCheck, commit: str) -> str:
        if not (match := _JOB_PATH_PATTERN.search(check.job_reference)):
            return ""
        path, list_items = f"{self._path}/actions", self._client.list_items
        with suppress(ForgeError):  # only a repository's owner may list its runs
            for run in await list_items(f"{path}/runs", "workflow_runs", head_sha=commit):
                for job in await list_items(f"{path}/runs/{run['id']}/jobs", "jobs"):
                    if job["html_url"].endswith(match[0]):
                        return await self._client.read_tail(f"{path}/jobs/{job['id']}/logs")
        site_url = self._client.account.api_url.removesuffix("/api/v1")
        with suppress(ForgeError):  # the site serves the logs of a public repository
            return await self._client.read_tail(f"{site_url}/{self._repository}{match[0]}/logs")
        return ""

    async def list_comments(self, number: int) -> list[Comment]:
        reviews = await self._list_reviews(number)
        comments = rest_forge.list_change_requests(reviews, "REQUEST_CHANGES")
        for review in reviews:
            if review["comments_count"] and review["state"] != "PENDING":
                path = f"{self._path}/pulls/{number}/reviews/{review['id']}/comments"
                comments += (
                    rest_forge.parse_line_comment(
                        item, item["position"] or item["original_position"] or None
                    )
                    for item in await self._client.get_json(path)
                    if not item["resolver"]
                )
        return comments

    async def has_write_access(self, login: str, number: int) -> bool:
        try:
            return await self._has_write_permission(login)
        except ForgeError as error:
            if error.status_code != 403:  # only a repository's administrator may ask
                raise
        if await self._is_owned_by_user():  # an organization can also assign a team's readers
            assignees = await self._client.get_json(f"{self._path}/assignees")
            return any(user["login"] == login for user in assignees)
        return any(
            review["official"]
            and review["state"] in ("APPROVED", "REQUEST_CHANGES")
            and rest_forge.get_author(review) == login
            for review in await self._list_reviews(number)
        )

    async def request_merge(
        self, pull_request: PullRequestSnapshot, description: Description, *, squash: bool
    ) -> str:
        path = f"{self._path}/pulls/{pull_request.number}"
        body = {
            "Do": (await self._list_merge_methods(squash=squash))[0],
            "head_commit_id": pull_request.head_commit,
            "MergeTitleField": f"{description.title} (#{pull_request.number})",
            "MergeMessageField": description.commit_body,
        }
        reason = await self._try_write("POST", f"{path}/merge", body)
        if "behind" in reason:  # no field says that the rules require an up-to-date branch
            await self._try_write("POST", f"{path}/update", {})
        return reason

    async def _is_owned_by_user(self) -> bool:
        try:
            await self._client.get_json(f"{self._path}/teams")
        except ForgeError as error:
            return error.status_code == 405
        return False
