"""The worker's handle on one `claude` process: the messages sent to it, and its state."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

from hive_subagent.core import events, prompts
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Conversing
from hive_subagent.host.interface import ClaudeProcess, Reservation
from hive_subagent.supervisor.budgets import BudgetTracker
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.store import Store


class Conversation:
    """The state of one process. It is not reused, so late events cannot affect a newer process."""

    _process: ClaudeProcess

    def __init__(
        self,
        store: Store,
        budgets: BudgetTracker,
        names_by_token: dict[str, str],
        get_agent: Callable[[], Subagent],
        change_notifier: ChangeNotifier,
    ) -> None:
        self._store = store
        self._budgets = budgets
        self._names_by_token = names_by_token
        self._get_agent = get_agent
        self._change_notifier = change_notifier
        self._launch_options = get_agent().options
        self._protected_paths = get_agent().location.protected_paths
        self._process_state: events.ProcessState = "working"
        self._exit_reason: str | None = None
        self._in_turn = False
        self._sent_message_ids: set[str] = set()
        self._token = ""

    @asynccontextmanager
    async def launch_process(self, reservation: Reservation) -> AsyncIterator[Self]:
        """Run `claude` in `reservation` for the duration of the context."""
        async with reservation.launch_claude(
            self._get_agent(), self._on_process_event
        ) as self._process:
            try:
                yield self
            finally:
                self.revoke_token()

    @property
    def is_usable(self) -> bool:
        """Whether the process can run another turn."""
        return self._process_state == "idle" and self._exit_reason is None and not self._is_outdated

    @property
    def _is_outdated(self) -> bool:
        """Whether access was granted since the launch. Applying it requires a new process."""
        agent = self._get_agent()
        return (agent.options, agent.location.protected_paths) != (
            self._launch_options,
            self._protected_paths,
        )

    async def run_turn(self) -> None:
        """Send the inbox, and wait until it is answered or the process exits or is outdated."""
        self._in_turn = True
        try:
            self.issue_token()
            self._send_pending_messages()
            while not self._is_turn_over() and not self._is_outdated:
                if self._exit_reason is not None:
                    self._record_event(
                        events.ErrorOccurred("crash", self._exit_reason, is_transient=True)
                    )
                    return
                await self._change_notifier.wait()
        finally:
            self._in_turn = False

    async def clean_up(self) -> None:
        await self._process.clean_up_commands()

    def on_change(self, event: events.Event) -> None:
        """Forward new messages, and `event` if it is an approval decision, to the process."""
        is_conversing = self._in_turn and isinstance(self._get_agent().run.phase, Conversing)
        if is_conversing and not self._is_outdated:
            self._send_pending_messages()
            if isinstance(event, events.ApprovalDecided):
                self._process.answer_request(event.request_id, event.allow, event.reason)

    def add_context(self, text: str) -> None:
        self._process.add_context(text)

    def kill_process(self) -> None:
        self._process.kill()

    def issue_token(self) -> None:
        """Connect the process to the signal server with a new token, unless it has one.

        Each run has a separate token, so a late signal cannot be attributed to the next run.
        """
        if not self._token:
            self._token = secrets.token_urlsafe(24)
            self._names_by_token[self._token] = self._get_agent().name
            self._process.connect_signal_server(self._token)

    def revoke_token(self) -> None:
        self._names_by_token.pop(self._token, None)
        self._token = ""

    def _is_turn_over(self) -> bool:
        if self._get_agent().run.inbox or self._process_state == "working":
            return False
        # A signal ends the wait for background commands, which then exit with the process.
        return self._process_state != "waiting" or self._has_signalled()

    def _has_signalled(self) -> bool:
        phase = self._get_agent().run.phase
        return isinstance(phase, Conversing) and bool(phase.reported_success or phase.question)

    def _check_budget(self, pause: events.ProcessPaused) -> None:
        exceeded_limit = self._budgets.find_exceeded_limit(self._get_agent())
        # After a signal only the model's final message is missing, so the outcome is kept.
        if exceeded_limit and self._in_turn and not (pause.after_tools and self._has_signalled()):
            self._record_event(events.StopRequested(exceeded_limit))
        else:
            self._process.answer_request(pause.request_id, not exceeded_limit, "")

    def _send_pending_messages(self) -> None:
        agent = self._get_agent()
        for message in agent.run.inbox:
            if message.id not in self._sent_message_ids:
                self._sent_message_ids.add(message.id)
                self._process_state = "working"
                instructions = prompts.build_run_instructions(agent)
                texts = [message.text]
                if instructions and message.from_parent:
                    texts.append(instructions)
                self._process.send_prompt(message.id, texts, instructions)

    def _on_process_event(self, event: events.ProcessEvent) -> None:
        match event:
            case events.ProcessStateChanged():
                self._process_state = event.state
            case events.ProcessExited():
                self._exit_reason = event.detail
            case events.ProcessPaused():
                self._check_budget(event)
            case events.ApprovalRequested() if event.approval.grant in self._get_agent().grants:
                self._process.answer_request(event.approval.request_id, True, "")
            case events.CostIncurred():
                self._store.record_event(self._store.get_payer(self._get_agent()).name, event)
            case events.OutputLogged() | events.BillingDetected():
                self._record_event(event)
            case _ if self._in_turn:
                self._record_event(event)
            case events.ErrorOccurred():
                self._exit_reason = event.detail
        self._change_notifier.notify_all()

    def _record_event(self, event: events.Event) -> None:
        self._store.record_event(self._get_agent().name, event)
