"""The part of the REST API that Gitea has in common with GitHub."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from hive_subagent.forges.api_client import ApiClient
from hive_subagent.forges.interface import (
    CiCheck,
    Comment,
    Description,
    ForgeError,
    PullRequestSnapshot,
)

# The merge methods in order of preference, each with the repository's flag on GitHub and on Gitea.
_MERGE_METHOD_FLAGS = {
    "merge": ("allow_merge_commit", "allow_merge_commits"),
    "squash": ("allow_squash_merge",),
    "rebase": ("allow_rebase_merge", "allow_rebase"),
    "rebase-merge": ("allow_rebase_explicit",),
    "fast-forward-only": ("allow_fast_forward_only_merge",),
}


class RestForge:
    def __init__(self, client: ApiClient, repository: str) -> None:
        self._client = client
        self._repository = repository
        self._path = f"/repos/{repository}"

    async def check_push_access(self) -> None:
        permissions = (await self._client.get_json(self._path)).get("permissions") or {}
        # The token of a GitHub App has no role, so every permission is false or absent.
        if permissions.get("pull") and not permissions.get("push"):
            raise ForgeError(
                f"the token for {self._client.account.host} may not push to {self._repository}",
                "use a token with write access",
            )

    async def create_pull_request(
        self, branch: str, base_branch: str, description: Description
    ) -> PullRequestSnapshot:
        body = {"head": branch, "base": base_branch}
        body |= {"title": description.title, "body": description.body}
        return parse_pull_request(await self._client.send_json("POST", f"{self._path}/pulls", body))

    async def get_pull_request(self, number: int) -> PullRequestSnapshot:
        return parse_pull_request(await self._client.get_json(f"{self._path}/pulls/{number}"))

    async def _list_statuses(self, commit: str) -> list[Any]:
        return await self._client.list_items(f"{self._path}/commits/{commit}/status", "statuses")

    async def _list_reviews(self, number: int) -> list[Any]:
        return await self._client.list_items(f"{self._path}/pulls/{number}/reviews")

    async def _has_write_permission(self, login: str) -> bool:
        path = f"{self._path}/collaborators/{quote(login, safe='')}/permission"
        try:
            return (await self._client.get_json(path))["permission"] in ("write", "admin", "owner")
        except ForgeError as error:
            if error.status_code == 404:  # a bot, or a deleted account
                return False
            raise

    async def _list_merge_methods(self, *, squash: bool) -> list[str]:
        """Return the methods to try: only `squash` if it is requested, else all allowed ones."""
        repository = await self._client.get_json(self._path)
        allowed_methods = [
            method
            for method, flags in _MERGE_METHOD_FLAGS.items()
            if any(repository.get(flag) for flag in flags)
        ]
        if squash and allowed_methods and "squash" not in allowed_methods:
            raise ForgeError(f"{self._repository} allows no squash merge", "merge without squash")
        return ["squash"] if squash else allowed_methods or ["merge"]

    async def _try_write(
        self, method: str, path: str, body: dict[str, Any], *other_refusal_codes: int
    ) -> str:
        """Send a request that a pull request's state may rule out. Return the reason, or ""."""
        try:
            await self._client.send_json(method, path, body)
        except ForgeError as error:
            if error.status_code not in (405, 409, 422, *other_refusal_codes):
                raise
            return error.reason.partition(f"{error.status_code}: ")[2] or error.reason
        return ""


def parse_pull_request(data: Any) -> PullRequestSnapshot:
    return PullRequestSnapshot(
        number=data["number"],
        url=data["html_url"],
        state="merged" if data.get("merged") or data.get("merged_at") else data["state"],
        head_commit=data["head"]["sha"],
        base_branch=data["base"]["ref"],
        merge_commit=data.get("merge_commit_sha") or "",
        may_conflict=data.get("mergeable") is False,
        merge_state=data.get("mergeable_state") or "",
    )


def parse_status(data: Any, state: str, job_reference: str = "") -> CiCheck:
    """Return the check for the commit status `data`, whose state is `state`."""
    is_failed = state in ("failure", "error")
    return CiCheck(
        f"status:{data['id']}",
        data["context"],
        "failed" if is_failed else "pending" if state == "pending" else "passed",
        "\n".join(filter(None, [data["description"], data["target_url"]])),
        job_reference,
    )


def list_change_requests(reviews: Iterable[Any], rejected_state: str) -> list[Comment]:
    """Return the `reviews` in `rejected_state` that are neither dismissed nor since approved."""
    requests: list[Comment] = []
    for review in reviews:
        author = get_author(review)
        if review["state"] == "APPROVED":
            requests = [request for request in requests if request.author != author]
        elif review["state"] == rejected_state and not review.get("dismissed"):
            requests.append(Comment(f"review:{review['id']}", author, review["body"] or ""))
    return requests


def parse_line_comment(data: Any, line: int | None) -> Comment:
    return Comment(f"comment:{data['id']}", get_author(data), data["body"], data["path"], line)


def get_author(data: Any) -> str:
    """Return the login of the author of `data`, or "" if that account is deleted."""
    return str(data["user"]["login"]) if data["user"] else ""
