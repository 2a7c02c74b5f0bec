"""Keeps one prestarted `claude` on standby for the next `start`, while starts keep arriving.

Like a warm process, the standby process holds a slot and is evicted by queued runs.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

import anyio
import structlog

from hive_subagent.config import Settings
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Conversing, Queued
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.slots import SlotPool
from hive_subagent.supervisor.store import Store

# A launch saturates a CPU core, so delay it until any imminent outcome has been sent.
_PRESTART_DELAY_S = 0.1

log = structlog.get_logger()


class StandbyManager:
    def __init__(
        self, store: Store, host: Host, slots: SlotPool, get_settings: Callable[[], Settings]
    ) -> None:
        self._store = store
        self._host = host
        self._slots = slots
        self._get_settings = get_settings
        self._change_notifier = ChangeNotifier()
        # The subagent whose options the next standby process is launched with.
        self._template_agent: Subagent | None = None
        self._session_id: str | None = None  # of the standby process, while it is available

    def take_session_id(self) -> str | None:
        """Claim the standby process, and return the session id that its subagent must use.

        Return None if no standby process is available.
        """
        session_id, self._session_id = self._session_id, None
        self._change_notifier.notify_all()
        return session_id

    def on_subagent_started(self, agent: Subagent) -> None:
        # `env` is private to the subagent that it was passed for.
        self._template_agent = replace(agent, options=agent.options.model_copy(update={"env": {}}))
        self._change_notifier.notify_all()

    async def maintain_standby(self) -> None:
        while True:
            while not (self._template_agent and self._get_settings().spare):
                await self._change_notifier.wait()
            try:
                await self._run_standby_process()
            except Exception:  # the only effect is a slower next start
                log.exception("spare.failed")
                self._template_agent = None

    async def _run_standby_process(self) -> None:
        await self._wait_until_idle()
        template_agent, self._template_agent = self._template_agent, None
        if not template_agent or not (linger_s := self._get_settings().linger_s):
            return
        async with AsyncExitStack() as slot_stack:
            slot = await slot_stack.enter_async_context(self._slots.acquire_slot(lambda: None))
            async with self._host.prestart_process(template_agent) as session_id:
                self._session_id = session_id
                with (
                    slot.allow_eviction(self._change_notifier.notify_all),
                    anyio.move_on_after(linger_s),
                ):
                    while self._session_id and not slot.is_evicted:
                        await self._change_notifier.wait()
                if session_id and not self.take_session_id():
                    await slot_stack.aclose()  # its subagent needs the slot
                    await self._wait_until_admitted(session_id)

    async def _wait_until_idle(self) -> None:
        while True:
            while not self._is_idle():
                await self._store.change_notifier.wait()
            await anyio.sleep(_PRESTART_DELAY_S)
            if self._is_idle():
                return

    def _is_idle(self) -> bool:
        """Whether a slot is free, and the latest subagent has ended or is waiting for its model."""
        template_agent = self._template_agent
        latest_agent = template_agent and self._store.live_subagents.get(template_agent.name)
        is_waiting = not latest_agent or (
            latest_agent.has_model_output and isinstance(latest_agent.run.phase, Conversing)
        )
        return self._slots.has_free_capacity and is_waiting

    async def _wait_until_admitted(self, session_id: str) -> None:
        """Wait until the subagent with `session_id` is admitted, or has to wait in the queue."""
        while any(
            agent.session_id == session_id
            and isinstance(agent.run.phase, Queued)
            and not agent.run.activity
            for agent in self._store.live_subagents.values()
        ):
            await self._store.change_notifier.wait()
