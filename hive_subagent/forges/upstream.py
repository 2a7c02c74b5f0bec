"""The remote branch that a target tracks, and git's transfers to and from its remote.

These functions block, so run them as jobs.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hive_subagent.config import ForgeSettings
from hive_subagent.core.run import MergeTarget
from hive_subagent.core.text import format_single_line, replace_invalid_utf8, strip_credentials
from hive_subagent.forges.interface import ForgeError, ForgeOutageError
from hive_subagent.forges.remotes import ForgeAccount, find_account, parse_remote_url
from hive_subagent.git.command import Git, GitError, require_git
from hive_subagent.git.repository import HEADS_PREFIX, Repository
from hive_subagent.processes.jobs import ProcessHungError

# A remote with only a URL: no setting can widen a push to it, and it gets no tracking branches,
# which would count as the user's own commits.
_PUSH_REMOTE = "hive-subagent-push"
_FETCH_FLAGS = (
    *("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules"),
    *("--no-write-fetch-head", "--no-write-commit-graph", "--refmap="),
)
_PUSH_FLAGS = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
_STALL_TIMEOUT_CONFIG = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "120"}
# Git exits with the same code for a refusal and for an outage.
_REFUSAL_PATTERN = re.compile(
    r"\[remote rejected\]|couldn't find remote ref|returned error: 40[1-4]|repository .*not found"
    r"|permission.* denied|authentication failed|could not read (username|password)|read.only"
    r"|host key verification failed|does not appear to be a git repository",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Upstream:
    repository: Repository
    remote: str
    branch: str
    account: ForgeAccount
    forge_repository: str  # OWNER/NAME
    token_origin: str  # the origin to which git sends the token, or "" if it sends none
    push_url: str = field(repr=False)  # it may contain credentials

    @property
    def tracking_ref(self) -> str:
        return f"refs/remotes/{self.name}"

    @property
    def name(self) -> str:
        return f"{self.remote}/{self.branch}"


def find_upstream(target: MergeTarget, forges: Mapping[str, ForgeSettings]) -> Upstream:
    """Return the upstream of `target`, or else that branch of `origin`. Raises ForgeError."""
    if target.on_node:
        raise ForgeError(
            "pull_request needs a clone of the repository on the daemon's machine, which has the"
            " credentials",
            f"clone it at {target.checkout} there",
        )
    require_git()
    repository = Repository.from_record(target)
    entries = repository.git.list_config()
    config = dict(entries)
    remote, branch = config.get(f"branch.{target.branch}.remote", "."), target.branch
    if remote == ".":
        remote = "origin"
    else:
        branch = config.get(f"branch.{branch}.merge", branch).removeprefix(HEADS_PREFIX)
    configured_url = next((url for key, url in entries if key == f"remote.{remote}.url"), "")
    if not configured_url:
        raise ForgeError(
            f"{target.branch} has no upstream in {target.checkout}, so it can get no pull request",
            "add a remote, and run `git branch --set-upstream-to`",
        )
    # With `insteadOf`, either URL may be the one that names the forge.
    effective_url = parse_remote_url(repository.git("ls-remote", "--get-url", "--", remote))
    urls = list(filter(None, [effective_url, parse_remote_url(configured_url)]))
    for url in urls:
        if account := find_account(url, forges):
            origin = f"{url.scheme}://{url.host}/"
            accepts_token = url.scheme in ("https", account.api_url.partition(":")[0])
            has_auth_header = any(
                key == f"http.{origin}.extraheader" and value.lower().startswith("authorization:")
                for key, value in entries
            )
            uses_token = accepts_token and url is effective_url and not has_auth_header
            push_url = config.get(f"remote.{remote}.pushurl", configured_url)
            token_origin = origin if uses_token else ""
            return Upstream(
                repository, remote, branch, account, url.repository, token_origin, push_url
            )
    if not urls:
        raise ForgeError(f"the remote {remote} is not on a forge", "omit pull_request")
    raise ForgeError(
        f"no forge is configured for {urls[0].host}, the host of the remote {remote}",
        f'add [forges."{urls[0].host}"] to config.toml, with type and token_command',
    )


@dataclass(frozen=True, slots=True)
class Transport:
    """Transfers commits. Its methods raise ForgeError for a refusal, or else ForgeOutageError."""

    upstream: Upstream
    token: str = field(repr=False)

    def fetch_base(self) -> str:
        """Update the upstream's remote-tracking ref, and return its tip."""
        upstream = self.upstream
        refspec = f"+{HEADS_PREFIX}{upstream.branch}:{upstream.tracking_ref}"
        self._run_git("fetch", *_FETCH_FLAGS, "--", upstream.remote, refspec)
        return upstream.repository.git("rev-parse", upstream.tracking_ref)

    def fetch_commit(self, ref: str) -> str:
        """Fetch the remote's `ref` into no local ref. Return its tip, or "" if there is none."""
        remote, git = self.upstream.remote, self.upstream.repository.git
        rows = [line.split("\t") for line in self._run_git("ls-remote", remote, ref).splitlines()]
        tip = next((commit for commit, name in rows if name == ref), "")
        if tip and not git.resolve_commit(tip):
            self._run_git("fetch", *_FETCH_FLAGS, "--", remote, ref)
            if not git.resolve_commit(tip):
                raise ForgeOutageError(f"{ref} was rewritten while it was being fetched")
        return tip

    def push_commit(self, commit: str, branch: str, expected_tip: str) -> None:
        """Move the remote's `branch` from `expected_tip` ("" if absent) to `commit`."""
        ref = HEADS_PREFIX + branch
        # The pre-push hook, which would upload the LFS objects, does not run.
        if any((self.upstream.repository.common_dir / "lfs/objects").glob("*/*/*")):
            self._run_git("lfs", "push", self.upstream.remote, commit)
        lease = f"--force-with-lease={ref}:{expected_tip}"
        self._run_git("push", *_PUSH_FLAGS, lease, _PUSH_REMOTE, f"{commit}:{ref}")

    def _run_git(self, *arguments: str) -> str:
        try:
            return self._build_git()(*arguments)
        except (GitError, ProcessHungError) as error:
            message = strip_credentials(error.message).replace(self.token, "[token]")
            reason = format_single_line(replace_invalid_utf8(message), 500).rstrip(".")
            if _REFUSAL_PATTERN.search(message):
                hint = f"check your access to the remote {self.upstream.remote}, and its rules"
                raise ForgeError(reason, hint) from None
            raise ForgeOutageError(reason) from None

    def _build_git(self) -> Git:
        """Return git with the credentials in its environment, since any user can read argv."""
        upstream, git = self.upstream, self.upstream.repository.git
        config = {**_STALL_TIMEOUT_CONFIG, f"remote.{_PUSH_REMOTE}.url": upstream.push_url}
        if proxy := dict(git.list_config()).get(f"remote.{upstream.remote}.proxy"):
            config[f"remote.{_PUSH_REMOTE}.proxy"] = proxy
        if origin := upstream.token_origin:
            credentials = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
            config[f"http.{origin}.extraHeader"] = f"Authorization: Basic {credentials}"
            # If the token were rejected, git would make a helper erase the user's own password.
            config[f"credential.{origin}.helper"] = ""
            git = git.with_env(GIT_ASKPASS="")
        return replace(git, uses_network=True).with_config(config)
