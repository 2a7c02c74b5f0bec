"""A host whose processes are driven by the test, and whose slow steps can be blocked."""

from contextlib import asynccontextmanager

import anyio

from hive_subagent.core import events
from hive_subagent.core.records import Changes, WorkLocation, Worktree
from hive_subagent.core.run import MergeTarget
from hive_subagent.host.interface import StartPlan
from tests.unit.supervisor.fake_repository import FakeRepository

TARGET = MergeTarget("main", "/u", "/c")


class FakeClaudeProcess:
    def __init__(self, host, agent, on_report):
        self.host, self.name, self.on_report = host, agent.name, on_report
        self.token, self.unanswered_message_ids = None, []
        self.contexts, self.is_running = [], True

    @property
    def is_in_turn(self):
        return self.is_running and bool(self.unanswered_message_ids)

    def add_context(self, text):
        self.contexts.append(text)

    def connect_signal_server(self, token):
        self.token = token
        self.host.tokens.append((token, self.name))

    def send_prompt(self, message_id, texts, spec_text):
        self.unanswered_message_ids.append(message_id)
        self.host.received_prompts.append(texts[0])
        self.host.delivered_message_ids.add(message_id)

    def finish_turn(self, state, send_signal=lambda: None):
        """Answer every pending message, then report the process state `state`."""
        message_ids, self.unanswered_message_ids = self.unanswered_message_ids, []
        for message_id in message_ids:
            self.on_report(events.MessageDelivered(message_id))
        send_signal()
        self.on_report(events.MessagesAnswered(frozenset(message_ids), "ok"))
        self.on_report(events.ProcessStateChanged(state))

    def answer_request(self, request_id, allow, reason):
        pass

    def kill(self):
        pass

    async def clean_up_commands(self):
        await self.host.wait_if_blocked()


class FakeHost(FakeRepository):
    def __init__(self):
        super().__init__()
        self.command_count = 0
        self.live_processes, self.exited_processes, self.resume_events = [], [], []
        self.tokens, self.received_prompts, self.delivered_message_ids = [], [], set()
        self.blocks_steps, self.verify_exit_code, self.commit_error = False, 0, None

    async def wait_if_blocked(self, force=False):
        """If `blocks_steps` is true, wait until the test sets an event in `resume_events`."""
        if self.blocks_steps or force:
            self.resume_events.append(resume_event := anyio.Event())
            await resume_event.wait()

    async def plan_start(self, request, source_location):
        base_ref = request.base or "refs/heads/main"
        base = self.resolve_commit(base_ref)
        worktree = Worktree("/d", "/c", "/u", f"hive/{request.name}", base, base_ref)
        location = WorkLocation("/u", "/d", "on", worktree)
        location = location if request.worktree else WorkLocation("/u", "/u", "on")
        return StartPlan(location, "claude", False, "", TARGET if request.auto_merge else None)

    async def require_reachable(self, location):
        await self.wait_if_blocked()

    @asynccontextmanager
    async def reserve_capacity(self, agent, on_waiting):
        yield self

    @asynccontextmanager
    async def prestart_process(self, template_agent):
        yield None

    async def prepare_workspace(self, agent):
        await self.wait_if_blocked()
        return events.WorkspacePrepared("on")

    async def get_delivered_message_ids(self, agent):
        await self.wait_if_blocked()
        return frozenset(self.delivered_message_ids)

    @asynccontextmanager
    async def launch_claude(self, agent, on_report):
        self.live_processes.append(process := FakeClaudeProcess(self, agent, on_report))
        try:
            yield process
        finally:
            process.is_running = False
            with anyio.CancelScope(shield=True):
                await self.wait_if_blocked()
            self.live_processes.remove(process)
            self.exited_processes.append(process)

    async def run_command(self, agent, purpose):
        await self.wait_if_blocked()
        self.command_count += 1
        return events.CommandEnded(purpose, self.verify_exit_code, "")

    async def commit_changes(self, agent):
        await self.wait_if_blocked()
        if self.commit_error:
            return events.CommitAttempted(commit_error=self.commit_error)
        return events.CommitAttempted(Changes(commit_count=1), commit=self.commit_work(agent))

    async def get_diff(self, agent, request):
        return {"files": [{"path": "a.py", "status": "added", "patch": "+patch"}]}

    async def resolve_ref(self, agent, ref):
        await self.wait_if_blocked()
        return self.resolve_commit(ref)

    async def update_workspace(self, agent):
        await self.wait_if_blocked()
        self.work[agent.name] |= self.commits[agent.run.onto.commit]
        return events.WorkspaceUpdated()

    async def plan_merge(self, agent, request):
        await self.wait_if_blocked()
        return TARGET

    async def finish_run(self, agent):
        await self.wait_if_blocked()
        return events.RunFinished()

    async def delete_subagent_data(self, agent, force):
        await self.wait_if_blocked()

    async def find_subagent(self, name):
        return None
