"""Subprocesses of a job: a blocking function that `ProcessManager.run_job` runs in a thread."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import psutil
from anyio.from_thread import check_cancelled

from hive_subagent.core.errors import UnavailableError
from hive_subagent.processes import tags

SUBPROCESS_TIMEOUT_S = 1800
HANG_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.05

# Returns the tag of the current job. The first call registers it, which many jobs never need.
tag_getter: ContextVar[Callable[[], int]] = ContextVar("tag_getter")


class ProcessHungError(UnavailableError):
    """A subprocess made no progress or exceeded its timeout, and was terminated."""


def run_subprocess(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    *,
    input: bytes | IO[bytes] = b"",
    output: IO[bytes] | None = None,
    uses_network: bool = False,
    is_cancellable: bool = True,
    pass_fds: Sequence[int] = (),
) -> subprocess.CompletedProcess[bytes]:
    """Run `argv` to completion. If the job is cancelled, terminate the whole process tree.

    Stdout is written to `output` if given, and captured otherwise. Raises `ProcessHungError` after
    `SUBPROCESS_TIMEOUT_S` or, unless `uses_network`, after `HANG_TIMEOUT_S` without progress.
    Unless `is_cancellable`, it runs to completion even in a cancelled job.
    """
    if is_cancellable:
        check_cancelled()
    tag = tag_getter.get()()
    with (
        _open_stdin(input) as stdin,
        subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, tags.format_tag_variable(tag): "1"},
            stdin=stdin,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=pass_fds,
            # The daemon's descriptors close on exec, and to list them slows each spawn.
            close_fds=bool(pass_fds),
        ) as child,
    ):
        tags.apply_tag(child.pid, tag)
        try:
            hang_timeout_s = SUBPROCESS_TIMEOUT_S if uses_network else HANG_TIMEOUT_S
            stdout, stderr = _wait_for_output(
                child, " ".join(argv[:2]), hang_timeout_s, is_cancellable=is_cancellable
            )
        finally:
            if child.returncode is None or uses_network:  # ssh and credential helpers linger
                tags.terminate_tagged_processes(tag)
    return subprocess.CompletedProcess(argv, child.returncode, stdout or b"", stderr)


@contextmanager
def _open_stdin(input: bytes | IO[bytes]) -> Iterator[IO[bytes] | int]:
    """Yield `input` as a file. With a pipe, `communicate` would stop writing after a timeout."""
    if input and isinstance(input, bytes):
        with tempfile.TemporaryFile() as file:
            file.write(input)
            file.seek(0)
            yield file
    else:
        yield subprocess.DEVNULL if isinstance(input, bytes) else input


def _wait_for_output(
    child: subprocess.Popen[bytes], program: str, hang_timeout_s: float, *, is_cancellable: bool
) -> tuple[bytes, bytes]:
    started_at = progressed_at = time.monotonic()
    last_progress: object = None
    while True:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=_POLL_INTERVAL_S)
        if is_cancellable:
            check_cancelled()
        now = time.monotonic()
        if now - progressed_at > 0.5 and (progress := _sample_progress(child.pid)) != last_progress:
            progressed_at, last_progress = now, progress
        if now - progressed_at > hang_timeout_s or now - started_at > SUBPROCESS_TIMEOUT_S:
            raise ProcessHungError(
                f"{program} hung, and was terminated after {now - started_at:.0f} s. Check"
                " whether a file such as .gitignore is a named pipe."
            )


def _sample_progress(pid: int) -> object:
    """Return a value that is constant only while `pid` and all its descendants sleep."""
    try:
        child = psutil.Process(pid)
        process_tree = [child, *child.children(recursive=True)]
        idle_statuses = psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE
        # macOS reports every live process as running, so only the counters show progress there.
        if sys.platform == "darwin" or all(
            process.status() in idle_statuses for process in process_tree
        ):
            return [
                (process.pid, process.num_ctx_switches(), process.cpu_times())
                for process in process_tree
                if process.status() != psutil.STATUS_ZOMBIE  # a zombie has no counters
            ]
    except psutil.Error:
        pass
    return time.monotonic()
