"""No response is sent before its state is durable, and no error stops the daemon."""

import threading
from contextlib import asynccontextmanager, closing

import anyio
import pytest

from hive_subagent.api import requests
from hive_subagent.config import Settings
from hive_subagent.core.errors import UnavailableError
from hive_subagent.fs import disk
from hive_subagent.journal import Journal
from hive_subagent.supervisor import maintenance, worker
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.operations import Supervisor
from hive_subagent.supervisor.store import Store
from tests.unit.supervisor.fake_host import FakeHost

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def open_supervisor(tmp_path, host, **settings):
    settings = Settings(**settings)
    with closing(Journal(tmp_path / "journal.db")) as journal, anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            store = Store(journal, lambda: settings)
            yield (
                Supervisor(
                    store, host, lambda: settings, tasks, lambda _: False, None, CheckLimiter()
                ),
                tasks,
                settings,
            )
            tasks.cancel_scope.cancel()


async def wait_until(condition):
    while not condition():  # noqa: ASYNC110 - the conditions are of several kinds
        await anyio.sleep(0.002)


def build_start_request(name, **options):
    return requests.Start(name=name, prompt="p", dir="/d", **options)


async def test_responses_wait_for_a_batched_sync_in_a_worker_thread(tmp_path):
    host, sync_allowed, sync_threads, responses = FakeHost(), threading.Event(), [], []

    def sync_to_disk():
        sync_threads.append(threading.current_thread())
        assert sync_allowed.wait(30)

    async def call_operation(operation, request):
        responses.append(await operation(request))

    async with open_supervisor(tmp_path, host) as (supervisor, tasks, _):
        supervisor.store.journal.sync_to_disk = sync_to_disk
        for name in "abcde":
            tasks.start_soon(
                call_operation, supervisor.submissions.start_subagent, build_start_request(name)
            )
        await wait_until(lambda: len(host.live_processes) == 5 and sync_threads)
        assert responses == []
        sync_allowed.set()
        await wait_until(lambda: len(responses) == 5)
        assert len(sync_threads) <= 2

        sync_allowed.clear()
        responses.clear()
        host.live_processes[0].finish_turn("idle")
        name = host.live_processes[0].name
        await wait_until(lambda: name not in supervisor.store.live_subagents)
        queries = supervisor.queries
        tasks.start_soon(call_operation, queries.wait_for_subagents, requests.Wait(names=[name]))
        tasks.start_soon(call_operation, queries.get_status, requests.Status(name=name))
        tasks.start_soon(call_operation, queries.get_log_page, requests.Log(name=name))
        tasks.start_soon(call_operation, anext, queries.stream_events(0))
        await anyio.wait_all_tasks_blocked()
        assert responses == []
        sync_allowed.set()
        await wait_until(lambda: len(responses) == 4)
    assert threading.main_thread() not in sync_threads


@pytest.mark.parametrize(
    "method_name",
    ["prepare_workspace", "get_delivered_message_ids", "launch_claude", "reserve_capacity"],
)
async def test_unexpected_exception_fails_the_run_as_internal(tmp_path, method_name):
    host = FakeHost()
    setattr(host, method_name, lambda *_: 1 / 0)
    async with open_supervisor(tmp_path, host) as (supervisor, _, _):
        view = await supervisor.submissions.start_subagent(build_start_request("a", wait_s=30))
        assert (view["state"], view["cause"]) == ("failed", "internal")
        assert "ZeroDivisionError" in view["summary"]
        assert "machine" not in view["summary"]
        assert supervisor.slots.acquired_count == 0


@pytest.mark.parametrize("error", [PermissionError("no"), UnavailableError("the disk is full")])
async def test_failed_history_cleanup_is_retried(tmp_path, monkeypatch, error):
    host, attempts = FakeHost(), []

    async def delete_subagent_data(agent, force):
        attempts.append(agent.name)
        if len(attempts) < 3:
            raise error

    host.delete_subagent_data = delete_subagent_data
    monkeypatch.setattr(maintenance, "MAINTENANCE_INTERVAL_S", 0.00001)
    async with open_supervisor(tmp_path, host, keep_days=1e-12) as (supervisor, tasks, settings):
        await supervisor.submissions.start_subagent(build_start_request("a"))
        await supervisor.interrupt_subagents(requests.Interrupt(name="a"))
        tasks.start_soon(maintenance.run_maintenance, supervisor, lambda: settings)
        await wait_until(lambda: not supervisor.store.find_subagent("a"))
    assert attempts == ["a"] * 3


async def test_runs_stay_queued_in_order_while_disk_space_is_low(tmp_path, monkeypatch):
    host, free_mb = FakeHost(), 1024
    monkeypatch.setattr(disk, "get_usage", lambda _: disk.DiskUsage(tmp_path, free_mb << 20, 2**40))
    monkeypatch.setattr(worker, "DISK_POLL_S", 0.001)
    async with open_supervisor(tmp_path, host, max_running=1, linger_s=0) as (supervisor, _, _):
        live_subagents = supervisor.store.live_subagents
        await supervisor.submissions.start_subagent(build_start_request("a"))
        view = await supervisor.submissions.start_subagent(build_start_request("b"))
        assert view["activity"] == "waiting for a free slot"
        free_mb = 1023
        await supervisor.interrupt_subagents(requests.Interrupt(name="a"))
        await wait_until(lambda: "disk space" in live_subagents["b"].run.activity)
        for name in "cde":
            view = await supervisor.submissions.start_subagent(build_start_request(name))
            assert view["state"] == "queued"
            assert view["activity"].endswith("has less than 1024 MB free (min_free_disk_mb)")
        assert supervisor.slots.acquired_count == 0
        view = await supervisor.interrupt_subagents(requests.Interrupt(name="c"))
        assert view["state"] == "interrupted"

        free_mb = 1024
        for name in "bde":
            await wait_until(lambda: host.live_processes)
            assert [process.name for process in host.live_processes] == [name]
            await supervisor.interrupt_subagents(requests.Interrupt(name=name))


@pytest.mark.parametrize(
    ("total_mb", "free_mb", "min_free_mb", "expected_mb"),
    [(640, 64, None, None), (640, 63, None, 64), (640, 99, 100, 100), (640, 0, 0, None)],
)
def test_find_shortage(tmp_path, monkeypatch, total_mb, free_mb, min_free_mb, expected_mb):
    usage = disk.DiskUsage(tmp_path, free_mb << 20, total_mb << 20)
    monkeypatch.setattr(disk, "get_usage", lambda _: usage)
    shortage = disk.find_shortage([tmp_path], min_free_mb)
    assert (shortage and shortage.required_mb) == expected_mb
