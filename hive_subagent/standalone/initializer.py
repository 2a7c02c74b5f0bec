"""Finds a check that works for a project, by trying those that its ecosystems propose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import tomli_w

from hive_subagent import project_config
from hive_subagent.core.errors import ConflictError, InvalidInputError
from hive_subagent.core.events import CommandEnded
from hive_subagent.ecosystems import check_proposals
from hive_subagent.ecosystems.base import CheckProposal
from hive_subagent.ecosystems.check_proposals import ProposalGroup
from hive_subagent.fs import text_files
from hive_subagent.standalone.checker import Checker
from hive_subagent.standalone.host_approver import HostApprover
from hive_subagent.standalone.project_defaults import resolve_options
from hive_subagent.standalone.results import describe_failure

_FILE_HEADER = "# Defaults for hive-subagent's `start`. Try a change with `hive-subagent check`.\n"
_PROPOSED_KEYS = ("setup", "setup_inputs", "verify", "allowed_domains")


@dataclass(frozen=True)
class InitRequest:
    directory: Path
    setup: str | None
    verify: str | None
    hosts: tuple[str, ...]  # approved in advance
    force: bool  # replace the commands of an existing file


class InitConsole(Protocol):
    def confirm(self, question: str) -> bool:
        """Return the user's answer to `question`, or False if there is no terminal."""

    def report_attempt(self, proposal: CheckProposal) -> None: ...

    def report_rejection(self, result: CommandEnded, reason: str) -> None: ...

    def print_text(self, text: str) -> None: ...


async def initialize_project(checker: Checker, request: InitRequest, console: InitConsole) -> bool:
    """Find a working check, approve its hosts and write it. Return whether there is one.

    If the project's file has a check, that one is tried instead, and the file is kept.
    """
    root = await checker.find_repository_root(request.directory)
    await checker.resolve_commit(root, "HEAD")
    if not project_config.may_run_commands(root, checker.settings):
        raise ConflictError(
            f"no sandbox is in use, so trying a check would run the code of {root} with your"
            " privileges. Add it to the setting trusted_dirs, or see `hive-subagent doctor`."
        )
    path = root / project_config.FILE_NAME
    old_options = (
        project_config.read_project_options(root) if project_config.has_project_file(root) else None
    )
    default_options, _ = resolve_options(root, checker.settings)
    setup, verify = request.setup, request.verify
    is_kept = bool(old_options and old_options.get("verify")) and not (
        request.force or setup or verify
    )
    if old_options is not None and not (
        is_kept or request.force or console.confirm(f"Replace {path.name}?")
    ):
        raise ConflictError(f"{path} exists. Edit it, or give --force to replace its commands.")
    if old_options and is_kept:
        setup, verify = old_options.get("setup", ""), old_options["verify"]
    detected = check_proposals.propose_checks(root, await checker.list_tracked_paths(root))
    approver = HostApprover(
        checker,
        lambda host: console.confirm(f"The project's commands request {host}. Allow that host?"),
        list(dict.fromkeys(request.hosts)),
    )
    tester = _ProposalTester(checker, root, approver, default_options, console)
    groups = _select_proposals(detected, setup, verify)
    if not (proposal := await tester.find_project_check(groups, is_user_command=bool(verify))):
        flags = " ".join(f"--allowed-domains {host}" for host in approver.denied_hosts)
        hint = (
            f"If you accept those hosts, add {flags}"
            if flags
            else "Fix that, or give --setup and --verify"
        )
        console.print_text(f"Nothing was written. {hint}.")
        return False
    project_config.approve_hosts(root, approver.hosts, checker.home)
    old_hosts = (old_options or {}).get("allowed_domains", [])
    if is_kept:
        console.print_text(f"The check in {path} passes. The file is unchanged.")
        if missing_hosts := [host for host in approver.hosts if host not in old_hosts]:
            console.print_text(f"Add to its allowed_domains: {', '.join(missing_hosts)}.")
    else:
        options = _build_options(proposal, approver)
        options |= {
            key: value for key, value in (old_options or {}).items() if key not in _PROPOSED_KEYS
        }
        if old_hosts:
            options["allowed_domains"] = list(dict.fromkeys((*old_hosts, *approver.hosts)))
        text = _FILE_HEADER + tomli_w.dumps(options)
        text_files.write_atomically(path, text)
        console.print_text(f"\n{text}\nThe check passes. Wrote {path}; commit it for your team.")
    for note in resolve_options(root, checker.settings)[1]:
        console.print_text(note)
    return True


def _select_proposals(
    detected: list[ProposalGroup], setup: str | None, verify: str | None
) -> list[ProposalGroup]:
    """Return the `detected` proposals, with the commands that the user gave in place of theirs.

    Raises InvalidInputError if there is no `verify` command to try.
    """
    if verify:
        # The proposal for the same program has the `setup` that provides it.
        proposals = [proposal for group in detected for proposal in group.proposals]
        program = verify.split()[:1]
        matching = (proposal for proposal in proposals if proposal.verify.split()[:1] == program)
        fallback = proposals[0] if proposals else CheckProposal(verify)
        detected = [ProposalGroup([replace(next(matching, fallback), verify=verify)], True)]
    if not detected:
        raise InvalidInputError(
            "no test command is known for the committed files. Give yours with --verify COMMAND,"
            " and --setup COMMAND if it needs an install."
        )

    def apply_setup(proposal: CheckProposal) -> CheckProposal:
        if setup is None or setup == proposal.setup:
            return proposal
        return replace(proposal, setup=setup, setup_inputs=())

    return [group._replace(proposals=list(map(apply_setup, group.proposals))) for group in detected]


def _build_options(proposal: CheckProposal, approver: HostApprover) -> dict[str, Any]:
    """Return the options of `start` that run `proposal` with the hosts of `approver`."""
    service_hosts = set(approver.hosts) - set(approver.registry_hosts)
    uses_local_service = any(host.startswith("127.0.0.1:") for host in service_hosts)
    options = {
        "worktree": True,
        "setup": proposal.setup,
        "setup_inputs": list(proposal.setup_inputs),
        "verify": proposal.verify,
        "allowed_domains": list(approver.hosts),
        "max_parallel_checks": int(uses_local_service),  # checks would share one database
    }
    return {key: value for key, value in options.items() if value}


class _CheckFailedError(Exception):
    """A test failed or a host was denied. Another command would only hide that."""


@dataclass(frozen=True)
class _ProposalTester:
    checker: Checker
    root: Path
    approver: HostApprover
    default_options: Mapping[str, Any]  # such as `env`, from the user's settings
    console: InitConsole

    async def find_project_check(
        self, groups: list[ProposalGroup], *, is_user_command: bool
    ) -> CheckProposal | None:
        """Return a passing check that covers each language with tests, if there is one."""
        find_proposal = partial(self._find_working_proposal, is_user_command=is_user_command)
        working_proposals: list[CheckProposal] = []
        try:
            for group in groups:
                if working_proposals and not group.has_tests:
                    continue
                if proposal := await find_proposal(group.proposals):
                    working_proposals.append(proposal)
                elif group.has_tests and len(groups) > 1:
                    self.console.print_text("The check will not cover those tests.")
            if len(working_proposals) > 1:
                return await find_proposal([check_proposals.combine_proposals(working_proposals)])
        except _CheckFailedError:
            return None
        return next(iter(working_proposals), None)

    async def _find_working_proposal(
        self, proposals: list[CheckProposal], *, is_user_command: bool
    ) -> CheckProposal | None:
        """Return the first of `proposals` that passes on HEAD, and runs a test.

        The user's command may use a test runner whose output is not known. Raises
        _CheckFailedError.
        """
        for proposal in proposals:
            self.console.report_attempt(proposal)
            result = await self._run_proposal(proposal)
            output = result.output_tail
            if result.exit_code != 0:
                self.console.report_rejection(result, describe_failure(result))
                if check_proposals.shows_test_run(output) or self.approver.denied_hosts:
                    raise _CheckFailedError
            elif check_proposals.shows_empty_test_run(output):
                self.console.report_rejection(result, "it passes without running a test")
            elif (
                is_user_command
                or proposal.fails_without_tests
                or check_proposals.shows_test_run(output)
            ):
                return proposal
            else:
                reason = "its output shows no test. If it does run tests, give it with --verify"
                self.console.report_rejection(result, reason)
        return None

    async def _run_proposal(self, proposal: CheckProposal) -> CommandEnded:
        await self.approver.approve_registry_hosts(proposal.registry_probe)
        options = {
            **self.default_options,
            "setup": proposal.setup,
            "setup_inputs": proposal.setup_inputs,
            "verify": proposal.verify,
            "allowed_domains": [
                *self.default_options.get("allowed_domains", ()),
                *self.approver.hosts,
            ],
        }
        return await self.checker.run_check(self.root, "HEAD", options, self.approver.decide_host)
