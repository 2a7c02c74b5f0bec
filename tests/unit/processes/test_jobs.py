"""A job's subprocess is terminated only if it hangs, or if the job is cancelled."""

import os
import sys

import anyio
import pytest

from hive_subagent.processes import jobs, tags
from hive_subagent.processes.children import ProcessManager


def test_slow_reader_receives_all_of_a_large_input(project):
    argv = ["sh", "-c", "sleep 0.2; wc -c"]
    completed = project.run_job(
        jobs.run_subprocess, argv, project.directory, os.environ, input=b"x" * 5_000_000
    )
    assert int(completed.stdout) == 5_000_000


def test_subprocess_with_a_busy_descendant_is_not_hung(project, monkeypatch):
    monkeypatch.setattr(jobs, "HANG_TIMEOUT_S", 0.7)
    busy_loop = "import time\nwhile time.process_time() < 1.5: pass"
    argv = ["sh", "-c", '"$0" -c "$1"; echo done', sys.executable, busy_loop]
    completed = project.run_job(jobs.run_subprocess, argv, project.directory, os.environ)
    assert completed.stdout == b"done\n"


@pytest.mark.anyio
async def test_cancelling_a_job_terminates_its_process_tree(tmp_path):
    job_tags = []

    def run_sleeps():
        job_tags.append(jobs.tag_getter.get()())
        jobs.run_subprocess(["sh", "-c", "sleep 600 & sleep 600"], tmp_path, os.environ)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ProcessManager(tmp_path).run_job, run_sleeps)
        while not job_tags or len(tags.find_tagged_processes(job_tags[0])) < 2:  # noqa: ASYNC110 - there is no event to wait for
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert (tags.find_tagged_processes(job_tags[0]), list(tmp_path.iterdir())) == ([], [])
