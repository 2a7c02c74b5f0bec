"""Updates a branch, and the index and files of its checkout, as one transaction.

    1. Take the index lock, which excludes the user's git until the end. If the branch is not
       checked out, lock the index of every checkout, since any of them could switch to it.
    2. Hard-link each file that will change, and do a dry run on a temporary copy of the index.
    3. Record the job as `writing`, then update the files and the temporary index.
    4. Update the ref. This is the commit point.
    5. If the ref was updated, install the temporary index. Otherwise restore the old files.

Step 5 is in checkout_recovery.py. A process that is started in advance performs it if the daemon
dies, or cannot complete that step.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from anyio.from_thread import check_cancelled

from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.text import format_single_line
from hive_subagent.fs import files
from hive_subagent.git.command import Git
from hive_subagent.merge import checkout_recovery
from hive_subagent.merge.checkout_recovery import (
    LOCK_CONTENT,
    STATE_DIRECTORY_NAME,
    CheckoutJob,
    CheckoutRefusedError,
    ProcessRunner,
    finish_or_roll_back,
    is_file_or_symlink,
)
from hive_subagent.processes import jobs
from hive_subagent.workspace.clone.branch import FSYNC_CONFIG

_LOCK_TIMEOUT_S = 3
_SWITCH_TIMEOUT_S = 60
_RECOVERY_TIMEOUT_S = 120
_CONFIG = FSYNC_CONFIG | {"checkout.workers": "1", "core.filesRefLockTimeout": "3000"}
_SMUDGING_FLAGS = {"-u", "--filters"}  # with these, git may run Git LFS, which downloads
# Read at import, since the daemon may be installed in the checkout that a merge changes.
_RECOVERY_SCRIPT_SOURCE = Path(checkout_recovery.__file__).read_text()


@contextmanager
def open_transaction(common_dir: Path, git_dir: str) -> Iterator[ProcessRunner]:
    """Lock `common_dir`, and recover an earlier job. Yield the `run_process` for a new one.

    Git gets the config of the checkout with `git_dir`, if any. Raises UnavailableError.
    """
    git = Git(common_dir, config=_CONFIG, uses_network=True)
    git_env = git.with_env(GIT_DIR=git_dir or common_dir).build_environment()

    def run_process(
        argv: Sequence[str], cwd: Path, env: Mapping[str, str], input: bytes
    ) -> subprocess.CompletedProcess[bytes]:
        may_download = not _SMUDGING_FLAGS.isdisjoint(argv)
        return jobs.run_subprocess(
            argv,
            cwd,
            {**git_env, **env},
            input=input,
            uses_network=may_download,
            # A terminated update-ref may leave a lock, which looks like one of the user's git.
            is_cancellable=may_download,
            pass_fds=[lock_fd],  # so that recovery waits for a git that outlives the daemon
        )

    try:
        with (
            _recover_if_unfinished(common_dir, git_env),
            files.lock_directory(common_dir) as lock_fd,
        ):
            finish_or_roll_back(str(common_dir), run_process, was_killed=True)
            yield run_process
    except (CheckoutRefusedError, OSError) as error:
        raise UnavailableError(format_single_line(str(error), 600)) from None


def perform_job(job: CheckoutJob) -> bool:
    """Perform all steps for `job`, in an open transaction. Return False if it is outdated."""
    try:
        has_moved = _apply_job(job)
    except BaseException as error:  # cancellation too
        was_killed = isinstance(error, InterruptedError | jobs.ProcessHungError)
        finish_or_roll_back(job.common_dir, job.run_process, was_killed=was_killed)
        raise
    finish_or_roll_back(job.common_dir, job.run_process, was_killed=False, has_moved=has_moved)
    return has_moved


def wait_for_switches(checkout_roots: list[str], timeout_s: float = _SWITCH_TIMEOUT_S) -> bool:
    """Wait until each `git switch` or `git checkout` now running in `checkout_roots` has exited.

    Git resolves the commits before it locks the index, and updates HEAD after it unlocks it, so
    the lock alone does not exclude a switch. Return whether there was any. Without /proc, this
    finds no process.
    """
    deadline = time.monotonic() + timeout_s
    pids, has_waited = psutil.pids(), False
    while pids := [pid for pid in pids if is_switching(pid, checkout_roots)]:
        if time.monotonic() > deadline:
            raise CheckoutRefusedError(
                f"git (process {pids[0]}) is still switching branches after"
                f" {timeout_s:g} s. Let it finish"
            )
        check_cancelled()
        time.sleep(0.02)
        has_waited = True
    return has_waited


def is_switching(pid: int, checkout_roots: list[str]) -> bool:
    with suppress(OSError):
        # Git changes to the root. This runs for every process, and `Path` is slow.
        if os.readlink(f"/proc/{pid}/cwd") in checkout_roots:  # noqa: PTH115
            program, *arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            return Path(program).name == "git" and bool({"switch", "checkout"} & {*arguments})
    return False


def _apply_job(job: CheckoutJob) -> bool:
    """Perform steps 1 to 4 for `job`. Return False if the job is outdated."""
    job.state_directory.mkdir()
    job.save("job")
    (job.state_directory / "lock").write_bytes(LOCK_CONTENT)
    for lock in job.index_locks:
        _acquire_lock(job, lock)
    wait_for_switches(job.checkout_roots)
    if job.top and not job.git_output_equals(job.ref, "symbolic-ref", "HEAD"):
        return False
    for git_dir in job.other_git_dirs:
        # Any checkout's config will do for `symbolic-ref`, which only reads HEAD.
        if job.git_output_equals(job.ref, f"--git-dir={git_dir}", "symbolic-ref", "HEAD"):
            return False
    try:  # if the ref is locked, fail before any file changes
        job.run_git("update-ref", "--stdin", input=f"verify {job.ref} {job.old}\n")
    except CheckoutRefusedError:
        if job.git_output_equals(job.old, "rev-parse", job.ref):
            raise
        return False
    if job.top:
        _back_up_files(job)
        shutil.copy2(Path(job.git_dir, "index"), job.state_directory / "index")
        job.run_git("update-index", "-q", "--ignore-submodules", "--refresh")
        job.run_git("read-tree", "--dry-run", "-m", "-u", job.old, job.new)
        job.save("writing")
        job.run_git("read-tree", "-m", "-u", job.old, job.new)
    check_cancelled()
    job.run_git("update-ref", "-m", job.reason, job.ref, job.new, job.old)
    # A switch that has already resolved the old commit has to fail on the lock, not apply that.
    with suppress(CheckoutRefusedError):
        wait_for_switches(job.checkout_roots, _LOCK_TIMEOUT_S)
    return True


def _acquire_lock(job: CheckoutJob, lock: Path) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            return _create_lock(job.state_directory / "lock", lock)
        check_cancelled()
        time.sleep(0.05)
    raise CheckoutRefusedError(f"{lock} exists. If no git process is running there, delete it")


def _create_lock(template: Path, lock: Path) -> None:
    """Create `lock` from `template` atomically. An empty lock would look like one of git's."""
    try:
        os.link(template, lock)
    except FileExistsError:
        raise
    except OSError:  # the file system has no hard links
        lock.touch(exist_ok=False)
        try:
            lock.write_bytes(LOCK_CONTENT)
        except OSError:
            lock.unlink()
            raise


def _back_up_files(job: CheckoutJob) -> None:
    """Hard-link the files that `job` changes. Git replaces files and never writes in place."""
    for index, (path, _) in enumerate(job.list_edits()):
        if is_file_or_symlink(path):
            try:
                os.link(path, job.state_directory / str(index), follow_symlinks=False)
            except OSError:
                shutil.copy2(path, job.state_directory / str(index), follow_symlinks=False)


@contextmanager
def _recover_if_unfinished(common_dir: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Run the recovery script if the daemon dies, or the block leaves a job's state behind.

    The process has no tag and ignores SIGTERM, so it outlasts whatever stops the daemon. It waits
    on a pipe that only the daemon holds.
    """
    argv = [sys.executable, "-I", "-S", "-c", _RECOVERY_SCRIPT_SOURCE, str(common_dir)]
    recovery_process = subprocess.Popen(
        ["/bin/sh", "-c", 'trap "" HUP INT TERM; read -r line; exec "$@"', "sh", *argv],
        cwd=common_dir,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        if not (common_dir / STATE_DIRECTORY_NAME).exists():
            recovery_process.kill()
        try:
            recovery_process.communicate(timeout=_RECOVERY_TIMEOUT_S)
        except subprocess.TimeoutExpired:  # a filter hangs; the next merge recovers instead
            os.killpg(recovery_process.pid, signal.SIGKILL)
            recovery_process.wait()
