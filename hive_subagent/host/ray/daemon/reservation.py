"""A Reservation and a ClaudeProcess whose processes are on a node."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal

import anyio
from anyio.abc import ObjectReceiveStream, TaskStatus

from hive_subagent.core import events
from hive_subagent.core.records import Subagent
from hive_subagent.host.ray.daemon.branches import provide_commit, replicate_branch
from hive_subagent.host.ray.daemon.link import NodeClient
from hive_subagent.host.ray.node.host import NodeHost
from hive_subagent.processes.children import ProcessManager


@dataclass(frozen=True)
class RayClaudeProcess:
    node_client: NodeClient
    process_key: int
    set_busy: Callable[[bool], None]

    def connect_signal_server(self, token: str) -> None:
        self.node_client.enqueue_claude_call(self.process_key, "connect_signal_server", token)

    def send_prompt(self, message_id: str, texts: Sequence[str], spec_text: str) -> None:
        self.set_busy(True)
        self.node_client.enqueue_claude_call(
            self.process_key, "send_prompt", message_id, texts, spec_text
        )

    def answer_request(self, request_id: str, allow: bool, reason: str) -> None:
        self.node_client.enqueue_claude_call(
            self.process_key, "answer_request", request_id, allow, reason
        )

    def add_context(self, text: str) -> None:
        self.node_client.enqueue_claude_call(self.process_key, "add_context", text)

    def kill(self) -> None:
        self.node_client.enqueue_claude_call(self.process_key, "kill")

    async def clean_up_commands(self) -> None:
        await self.node_client.call_host(NodeHost.clean_up_commands, self.process_key)
        self.set_busy(False)


@dataclass(frozen=True)
class RayReservation:
    processes: ProcessManager
    node_client: NodeClient
    set_busy: Callable[[bool], None]

    async def prepare_workspace(self, agent: Subagent) -> events.WorkspacePrepared:
        return await self.node_client.call_host(NodeHost.prepare_workspace, agent)

    async def get_delivered_message_ids(self, agent: Subagent) -> frozenset[str]:
        return await self.node_client.call_host(NodeHost.get_delivered_message_ids, agent)

    @asynccontextmanager
    async def launch_claude(
        self, agent: Subagent, on_report: Callable[[events.ProcessEvent], None]
    ) -> AsyncIterator[RayClaudeProcess]:
        with self.node_client.register_process() as (process_key, reports):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(
                    self.node_client.call_host, NodeHost.run_claude, process_key, agent
                )
                await tasks.start(self._forward_reports, reports, on_report)
                yield RayClaudeProcess(self.node_client, process_key, self.set_busy)
                tasks.cancel_scope.cancel()

    async def run_command(
        self, agent: Subagent, purpose: Literal["setup", "verify"]
    ) -> events.CommandEnded:
        self.set_busy(True)
        result = await self.node_client.call_host(NodeHost.run_command, agent, purpose)
        self.set_busy(False)
        return result

    async def commit_changes(self, agent: Subagent) -> events.CommitAttempted:
        result = await self.node_client.call_host(NodeHost.commit_changes, agent)
        if result.commit_error:
            return result
        notes, commit_error = await replicate_branch(self.processes, self.node_client, agent)
        return replace(result, notes=(*notes, *result.notes), commit_error=commit_error)

    async def update_workspace(self, agent: Subagent) -> events.WorkspaceUpdated:
        assert agent.run.onto
        await provide_commit(self.processes, self.node_client, agent, agent.run.onto.commit)
        return await self.node_client.call_host(NodeHost.update_workspace, agent)

    async def _forward_reports(
        self,
        reports: ObjectReceiveStream[events.ProcessEvent | None],
        on_report: Callable[[events.ProcessEvent], None],
        *,
        task_status: TaskStatus[None],
    ) -> None:
        async with reports:
            await reports.receive()  # the process has started
            task_status.started()
            # Shielded, since a process that is being stopped still reports what it has spent.
            with anyio.CancelScope(shield=True), self.node_client.fail_on_disconnect():
                while event := await reports.receive():
                    on_report(event)
