"""The operations that delivery needs of a forge, and the values that they return."""

from dataclasses import dataclass
from typing import Literal, Protocol

from hive_subagent.core.errors import InvalidInputError, UnavailableError
from hive_subagent.core.pull_requests import PullRequestState
from hive_subagent.core.text import capitalize_first


class ForgeError(InvalidInputError):
    """The forge or the configuration rejects an operation, and only the user can fix that."""

    def __init__(self, reason: str, hint: str, status_code: int | None = None) -> None:
        super().__init__(f"{reason}. {capitalize_first(hint)}.")
        self.reason, self.hint, self.status_code = reason, hint, status_code


class ForgeOutageError(UnavailableError):
    """The forge is unreachable, failing or rate-limited, so the same call may succeed later."""

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(f"{reason}. Try again later.")
        self.reason, self.retry_after_s = reason, retry_after_s


@dataclass(frozen=True, slots=True)
class PullRequestSnapshot:
    number: int
    url: str
    state: PullRequestState
    head_commit: str
    base_branch: str
    merge_commit: str = ""
    may_conflict: bool = False  # Gitea also reports this while it is still testing the merge
    merge_state: str = ""  # GitHub's `mergeable_state`


@dataclass(frozen=True, slots=True)
class CiCheck:
    """The latest result of one CI job or commit status."""

    id: str  # differs for each attempt
    name: str
    state: Literal["pending", "passed", "failed"]
    summary: str = ""
    job_reference: str = ""  # identifies its log to `Forge.read_log_tail`


@dataclass(frozen=True, slots=True)
class Comment:
    """A line comment or, with no `path`, a request for changes."""

    id: str
    author: str
    body: str
    path: str = ""
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Description:
    title: str
    body: str
    commit_body: str  # of the commit that the forge creates for `auto_merge`


class Forge(Protocol):
    """One repository on a forge. Every method can raise ForgeError or ForgeOutageError."""

    async def check_push_access(self) -> None:
        """Raise ForgeError unless the token may push to the repository."""

    async def find_pull_requests(self, branch: str) -> list[PullRequestSnapshot]:
        """Return the open and the recently closed pull requests from `branch`, newest first."""

    async def create_pull_request(
        self, branch: str, base_branch: str, description: Description
    ) -> PullRequestSnapshot: ...

    async def get_pull_request(self, number: int) -> PullRequestSnapshot: ...

    async def list_checks(self, commit: str) -> list[CiCheck]: ...

    async def read_log_tail(self, check: CiCheck, commit: str) -> str:
        """Return the end of the log of `check`, or "" if the forge does not have it."""

    async def list_comments(self, number: int) -> list[Comment]:
        """Return the submitted line comments and the current requests for changes, by anyone."""

    async def has_write_access(self, login: str, number: int) -> bool:
        """Return whether the forge confirms that `login`, a reviewer of `number`, may write."""

    async def request_merge(
        self, pull_request: PullRequestSnapshot, description: Description, *, squash: bool
    ) -> str:
        """Merge `pull_request` at its `head_commit` if the forge's rules allow that.

        No rule is bypassed, even for an administrator. A branch that has to be up to date is
        updated first. Return "" if it is merged, and otherwise the reason.
        """
