"""The registry of workers: one for each subagent that is live or has a warm process."""

from anyio.abc import TaskGroup

from hive_subagent.core.errors import ConflictError
from hive_subagent.core.records import Subagent
from hive_subagent.supervisor.worker import Worker, WorkerServices


class WorkerRegistry:
    def __init__(self, services: WorkerServices, tasks: TaskGroup) -> None:
        self._services = services
        self._tasks = tasks
        self._workers: dict[str, Worker] = {}

    def ensure_worker(self, agent: Subagent) -> None:
        """Start a worker for `agent`, unless it has one."""

        async def run_worker(worker: Worker) -> None:
            try:
                await worker.run()
            finally:
                del self._workers[agent.name]
                worker.exited.set()

        if agent.name not in self._workers:
            worker = self._workers[agent.name] = Worker(self._services, agent)
            self._tasks.start_soon(run_worker, worker)

    async def shut_down_worker(self, agent: Subagent) -> None:
        """Stop the warm process of `agent`, and wait for its worker to exit.

        Raises ConflictError if `agent` is live.
        """
        if agent.run.is_live:
            raise ConflictError(
                f"{agent.name!r} is {agent.run.state}. Wait for it, or interrupt it first."
            )
        if worker := self._workers.get(agent.name):
            worker.request_shutdown()
            await worker.exited.wait()

    def kill_process(self, name: str) -> None:
        if worker := self._workers.get(name):
            worker.kill_process()
