"""A supervisor over a fake host, driven synchronously so that every test is deterministic."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

import anyio

from hive_subagent.api import requests
from hive_subagent.api.views import build_view
from hive_subagent.config import Settings
from hive_subagent.journal import Journal
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.operations import Supervisor
from hive_subagent.supervisor.store import Store
from tests.unit.supervisor.fake_host import FakeHost


class SupervisorHarness:
    def __init__(self, **settings):
        self.settings = Settings(on_restart="resume", **settings)
        self.directory = tempfile.TemporaryDirectory()
        self.journal = Journal(Path(self.directory.name, "journal.db"))
        self.loop = asyncio.new_event_loop()
        self.host = FakeHost()
        self.start_daemon()

    def close(self):
        if not self.daemon_task.done():
            self.stop_daemon()
        self.loop.close()
        self.journal.close()
        self.directory.cleanup()

    def on_store_opened(self):
        """A subclass registers its listeners here."""

    def start_daemon(self):
        async def run_daemon():
            self.store = Store(self.journal, lambda: self.settings)
            # A sync in a thread would make the order of events nondeterministic.
            self.store.sync_to_disk = anyio.lowlevel.checkpoint
            self.on_store_opened()
            async with anyio.create_task_group() as self.tasks:
                self.supervisor = Supervisor(
                    self.store,
                    self.host,
                    lambda: self.settings,
                    self.tasks,
                    lambda _: False,
                    None,
                    CheckLimiter(),
                )
                await self.supervisor.recover_state()
                await anyio.sleep_forever()

        self.daemon_task = self.loop.create_task(run_daemon())
        self.run_until_idle()

    def stop_daemon(self):
        self.host.blocks_steps = self.host.blocks_checks = False

        def cancel_and_close():
            self.tasks.cancel_scope.cancel()
            self.supervisor.close()

        self.run_in_loop(cancel_and_close)
        self.resume_all_steps()
        self.daemon_task.result()

    def run_until_idle(self):
        """Run the event loop until no callback is ready."""

        async def yield_until_idle():
            await asyncio.sleep(0)
            while self.loop._ready:  # noqa: ASYNC110 - asyncio has no public test for this
                await asyncio.sleep(0)

        self.loop.run_until_complete(yield_until_idle())

    def run_in_loop(self, action, *arguments):
        async def run_action():
            action(*arguments)

        self.loop.run_until_complete(run_action())
        self.run_until_idle()

    def call(self, operation, request):
        response = self.loop.run_until_complete(operation(request))
        self.run_until_idle()
        return response

    def resume_next_step(self):
        self.run_in_loop(self.host.resume_events.pop(0).set)

    def resume_all_steps(self):
        while self.host.resume_events:
            self.resume_next_step()

    def start_task(self, name, *changes, **options):
        """Start a subagent that commits `changes`, and merges itself unless `options` differ."""
        self.host.work[name] = set(changes)
        defaults = {"worktree": True, "verify": "check", "auto_merge": True, "group": "night"}
        request = requests.Start(name=name, prompt=f"<{name}>", dir="/u", **defaults | options)
        return self.call(self.supervisor.submissions.start_subagent, request)

    def continue_task(self, name, **options):
        request = requests.Continue(name=name, prompt="Go on.", **options)
        return self.call(self.supervisor.submissions.continue_subagent, request)

    def get_process(self, name):
        (process,) = (item for item in self.host.live_processes if item.name == name)
        return process

    def finish_turn_of(self, name, signal=None):
        """End the turn of `name` with `signal`, by default a report."""
        process = self.get_process(name)
        signal = signal or requests.GoalReached(summary=f"Report of {name}.")
        send_signal = partial(self.supervisor.signals.handle_signal, process.token, signal)
        self.run_in_loop(process.finish_turn, "idle", send_signal)

    def finish_turns(self, *names):
        for name in names:
            self.finish_turn_of(name)

    def get_view(self, name):
        return build_view(self.store.get_subagent(name))

    def get_states(self, names):
        return [self.get_view(name)["state"] for name in names]
