"""Access that the parent grants after `start`, through `continue` or an approval.

`setup` and `verify` cannot pause for an approval. The command ends, and runs again after the
parent's decision.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from hive_subagent.core import events
from hive_subagent.core.options import Access
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import AccessDenial, Approval, ApprovalDecision, ToolCall
from hive_subagent.core.updates import update_run

MAX_ACCESS_DENIALS = 20

# A command chose the host name, so it must not be interpreted as a wildcard pattern.
_HOST_PATTERN = re.compile(r"[\w.-]+")
_UNSANDBOXED_GRANT_PREFIX = "unconfined "  # stored in the journal
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")


def extend_access(agent: Subagent, access: Access) -> Subagent:
    """Add `access` to the options of `agent`. If that changes them, clear its access denials."""
    options = agent.options
    list_fields = ("allowed_domains", "local_ports", "read_dirs", "unprotected_paths")
    merged: dict[str, object] = {
        name: tuple(dict.fromkeys((*getattr(options, name), *getattr(access, name))))
        for name in list_fields
    }
    merged["env"] = options.env | access.env
    merged["unix_sockets"] = options.unix_sockets or access.unix_sockets
    changed = {name: value for name, value in merged.items() if value != getattr(options, name)}
    if not changed:
        return agent
    return update_run(replace(agent, options=options.model_copy(update=changed)), blocked=())


def get_network_allowlist(
    agent: Subagent, configured_domains: Iterable[str]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the hosts and the local ports that the commands of `agent` may connect to.

    `configured_domains` is the daemon's `allowed_domains` setting.
    """
    run_grants = (decision.grant for decision in agent.run.decisions if decision.allow)
    grants = [grant.partition(" ")[::2] for grant in (*agent.grants, *run_grants)]
    hosts = [*configured_domains, *agent.options.allowed_domains]
    hosts += (name for kind, name in grants if kind == "host" and _HOST_PATTERN.fullmatch(name))
    ports = [*agent.options.local_ports, *(int(port) for kind, port in grants if kind == "port")]
    ports += (
        int(port)
        for name, _, port in (host.partition(":") for host in hosts)
        if port and name in _LOOPBACK_HOSTS
    )
    return tuple(dict.fromkeys(hosts)), tuple(dict.fromkeys(ports))


def add_access_denials(agent: Subagent, denials: Iterable[AccessDenial]) -> Subagent:
    unique_denials = tuple(dict.fromkeys((*agent.run.blocked, *denials)))
    return update_run(agent, blocked=unique_denials[:MAX_ACCESS_DENIALS])


def get_approval_decision(agent: Subagent, approval: Approval) -> bool | None:
    """Return whether the parent allowed `approval`, or None if it has not decided in this run."""
    if approval.grant in agent.grants:
        return True
    return next(
        (decision.allow for decision in agent.run.decisions if decision.grant == approval.grant),
        None,
    )


def build_network_approval(denial: AccessDenial, command: str) -> Approval | None:
    """Return the approval request for `denial`, or None unless it concerns a host or a port.

    `command` is the `setup` or `verify` command that was denied access.
    """
    if denial.option == "allowed_domains":
        grant, tool_input = f"host {denial.value}", {"host": denial.value}
    elif denial.option == "local_ports":
        grant, tool_input = (
            f"port {denial.value}",
            {"host": _LOOPBACK_HOSTS[0], "port": denial.value},
        )
    else:
        return None
    call = ToolCall(grant, "SandboxNetworkAccess", tool_input)
    return Approval("", call, grant, f"`{command[:60]}` failed without {denial.resource}")


def build_unsandboxed_approval(command: str) -> Approval:
    """Return the approval request for running `command` without a sandbox."""
    call = ToolCall(command, "Bash", {"command": command})
    reason = "no sandbox works here, so the project's code would run with your full privileges"
    return Approval("", call, _UNSANDBOXED_GRANT_PREFIX + command, reason)


def handle_command_approval_requested(
    agent: Subagent, event: events.CommandApprovalRequested
) -> Subagent:
    now = agent.updated_at
    request_id = f"command-{agent.run.number}-{int(now * 1000):x}"
    approval = replace(event.approval, request_id=request_id, requested_at=now)
    return update_run(agent, command_approval=approval)


def handle_command_approval_decided(
    agent: Subagent, approval: Approval, event: events.ApprovalDecided
) -> Subagent:
    if event.allow and event.remember:
        agent = replace(agent, grants=(*agent.grants, approval.grant))
    decisions = (*agent.run.decisions, ApprovalDecision(approval.grant, event.allow))
    return update_run(agent, command_approval=None, decisions=decisions)


def revoke_unsandboxed_approvals(agent: Subagent) -> Subagent:
    """Discard decisions on unsandboxed commands, since the turn may have changed their code."""
    decisions = (
        decision
        for decision in agent.run.decisions
        if not decision.grant.startswith(_UNSANDBOXED_GRANT_PREFIX)
    )
    return update_run(agent, decisions=tuple(decisions))
