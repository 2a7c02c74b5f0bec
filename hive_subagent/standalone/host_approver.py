"""Decides which hosts the check that `init` tries may reach."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hive_subagent.git.command import Git
from hive_subagent.standalone.checker import Checker

_IDENTITY_CONFIG = {"user.name": "hive-subagent", "user.email": "hive-subagent@localhost"}


@dataclass
class HostApprover:
    """Approves a package manager's own hosts, and leaves any other to the user.

    A project's code can request any host, so its request proves nothing. But the hosts that the
    package manager requests in an empty repository are its defaults or the user's mirrors.
    """

    checker: Checker
    ask_user: Callable[[str], bool]
    hosts: list[str]  # the approved ones
    registry_hosts: list[str] = field(default_factory=list)
    denied_hosts: list[str] = field(default_factory=list)
    _finished_probes: set[str] = field(default_factory=set)

    async def decide_host(self, host: str) -> bool:
        """Return whether `host` is approved, asking the user at most once."""
        if host not in (*self.hosts, *self.denied_hosts):
            is_approved = bool(re.fullmatch(r"[\w.:-]+", host)) and self.ask_user(host)
            (self.hosts if is_approved else self.denied_hosts).append(host)
        return host in self.hosts

    async def approve_registry_hosts(self, registry_probe: str) -> None:
        """Approve the hosts that `registry_probe`, of a CheckProposal, requests.

        The check may pass without them today, but not once a subagent adds a dependency.
        """
        if not registry_probe or registry_probe in self._finished_probes:
            return
        self._finished_probes.add(registry_probe)

        async def approve_host(host: str) -> bool:
            self.registry_hosts.append(host)
            if host not in self.hosts:
                self.hosts.append(host)
            return True

        with tempfile.TemporaryDirectory(prefix="hive-probe-") as name:
            directory = Path(name).resolve()
            await self.checker.processes.run_job(lambda: _create_repository(directory))
            options = {"verify": registry_probe}
            await self.checker.run_check(directory, "HEAD", options, approve_host)


def _create_repository(directory: Path) -> None:
    git = Git(directory).with_config(_IDENTITY_CONFIG)
    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message", "Empty")
