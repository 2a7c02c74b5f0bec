"""Finishes or rolls back a transaction of atomic_checkout.py, from the state that it stored.

It uses only the standard library, since it also runs as a script after the daemon has died. The
script's argument is the repository's common directory. Its environment comes from
`Git.build_environment`, and selects one checkout's allowlisted config.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

STATE_DIRECTORY_NAME = "hive-merge"
LOCK_CONTENT = b"hive-subagent is merging, and removes this file when it is done or next starts.\n"

_PATHS_PER_CALL = 200
_GITLINK_MODE = "160000"

# Takes the argv, the working directory, additional variables and stdin.
type ProcessRunner = Callable[
    [Sequence[str], Path, Mapping[str, str], bytes], subprocess.CompletedProcess[bytes]
]


class CheckoutRefusedError(Exception):
    """A git command failed, or a lock was unavailable."""


@dataclass
class CheckoutJob:
    """The names of the fields after `run_process` are the keys of the stored job file."""

    run_process: ProcessRunner
    ref: str
    old: str  # the expected commit of `ref`
    new: str  # the commit to set
    reason: str  # for the reflog
    common_dir: str
    top: str = ""  # the root of the checkout that has `ref` checked out, if any
    git_dir: str = ""  # of that checkout
    checkout_roots: list[str] = field(default_factory=list)  # of all checkouts
    other_git_dirs: list[str] = field(default_factory=list)  # of all checkouts, if `top` is empty

    @property
    def state_directory(self) -> Path:
        return Path(self.common_dir, STATE_DIRECTORY_NAME)

    @property
    def index_locks(self) -> list[Path]:
        git_dirs = [self.git_dir] if self.git_dir else self.other_git_dirs
        return [Path(git_dir, "index.lock") for git_dir in git_dirs]

    def run_git(self, *arguments: str, input: str = "") -> bytes:
        """Run git on the temporary index and return its stdout. Raises CheckoutRefusedError."""
        env = {"GIT_DIR": self.git_dir or self.common_dir}
        if self.top:
            env |= {
                "GIT_WORK_TREE": self.top,
                "GIT_INDEX_FILE": str(self.state_directory / "index"),
            }
        directory = Path(self.top or self.common_dir)
        result = self.run_process(["git", *arguments], directory, env, os.fsencode(input))
        if result.returncode < 0:
            # Not CheckoutRefusedError, which `git_output_equals` treats as a mismatch.
            raise InterruptedError(f"git {arguments[0]} was ended by signal {-result.returncode}")
        if result.returncode:
            stderr = os.fsdecode(result.stderr).strip()
            raise CheckoutRefusedError(f"git {arguments[0]} failed: {stderr}")
        return result.stdout

    def git_output_equals(self, expected: str, *arguments: str) -> bool:
        """Return whether git with `arguments` succeeds and prints `expected`."""
        with suppress(CheckoutRefusedError):
            return os.fsdecode(self.run_git(*arguments)).strip() == expected
        return False

    def list_edits(self) -> list[tuple[Path, str]]:
        """Return each changed path with its new blob id, or "" for a deletion or a submodule."""
        fields = os.fsdecode(self.run_git("diff-tree", "-r", "-z", self.old, self.new)).split("\0")
        rows = zip((header.split(" ") for header in fields[:-1:2]), fields[1::2], strict=True)
        return [
            (Path(self.top, path), "" if mode in ("000000", _GITLINK_MODE) else blob)
            for (_, mode, _, blob, _), path in rows
        ]

    def save(self, file_name: str) -> None:
        """Write this job to `file_name` in its state directory, atomically and durably."""
        temporary_path = self.state_directory / "draft"
        with temporary_path.open("w") as file:
            json.dump(
                {key: value for key, value in vars(self).items() if key != "run_process"}, file
            )
            file.flush()
            os.fsync(file)
        temporary_path.replace(self.state_directory / file_name)


def finish_or_roll_back(
    common_dir: str, run_process: ProcessRunner, *, was_killed: bool, has_moved: bool = False
) -> None:
    """Perform step 5 for the job stored in `common_dir`, if any, and delete its state.

    `was_killed` means that the job was interrupted, and may have left git's ref locks. `has_moved`
    means that the ref is known to be updated.
    """
    state_directory = Path(common_dir, STATE_DIRECTORY_NAME)
    with suppress(FileNotFoundError):
        job = CheckoutJob(run_process, **json.loads((state_directory / "job").read_bytes()))
        held_locks = [lock for lock in job.index_locks if has_content(lock, LOCK_CONTENT)]
        has_lock = bool(held_locks)
        if has_lock and was_killed:
            remove_ref_locks(job)
        if (state_directory / "writing").exists():
            has_moved = has_moved or job.git_output_equals(
                "", "merge-base", "--is-ancestor", job.new, job.ref
            )
            if has_moved and (has_lock or is_index_unmodified(job)):
                with suppress(FileNotFoundError):
                    (state_directory / "index").replace(Path(job.git_dir, "index"))
            elif not has_moved and (
                has_lock or job.git_output_equals(job.old, "rev-parse", "HEAD")
            ):
                restore_backup_files(job)
            (state_directory / "writing").unlink()
        for lock in held_locks:
            lock.unlink()
    shutil.rmtree(state_directory, ignore_errors=True)


def has_content(path: Path, *contents: bytes) -> bool:
    return path.is_file() and path.read_bytes() in contents


def is_index_unmodified(job: CheckoutJob) -> bool:
    """Return whether the checkout's index is unchanged since `job` began to write files.

    The user may have deleted the lock of a killed job and continued to work.
    """
    started_at = (job.state_directory / "writing").stat().st_mtime
    return Path(job.git_dir, "index").stat().st_mtime <= started_at


def remove_ref_locks(job: CheckoutJob) -> None:
    """Remove the ref locks that git left for `job`: newer than it, and naming no other commit."""
    started_at = (job.state_directory / "job").stat().st_mtime
    head_lock = Path(job.git_dir or job.common_dir, "HEAD.lock")
    for lock in (Path(job.common_dir, f"{job.ref}.lock"), head_lock):
        if has_content(lock, b"", f"{job.new}\n".encode()) and lock.stat().st_mtime >= started_at:
            lock.unlink()


def is_file_or_symlink(path: Path) -> bool:
    """Return whether `path` is a file or a symlink, and no ancestor is a symlink.

    A merge may have replaced a symlink with a directory, or the reverse.
    """
    has_symlink_free_parent = os.path.realpath(path.parent) == str(path.parent)
    return has_symlink_free_parent and (path.is_symlink() or path.is_file())


def restore_backup_files(job: CheckoutJob) -> None:
    """Revert the file changes of `job`. A file that git did not write is the user's, and stays."""
    edits, started_at = job.list_edits(), (job.state_directory / "writing").stat().st_mtime
    existing_paths = {path for path, blob in edits if blob and is_file_or_symlink(path)}
    regular_files = (path for path in existing_paths if not path.is_symlink())
    blob_ids = hash_files(
        job, [path for path in regular_files if path.stat().st_mtime >= started_at]
    )
    for path, blob in edits:
        if path in existing_paths and (
            blob_ids.get(path) == blob or was_written_by_git(job, path, blob)
        ):
            path.unlink()
        for parent in path.relative_to(job.top).parents[:-1]:
            with suppress(OSError):
                Path(job.top, parent).rmdir()
    for index, (path, _) in enumerate(edits):
        backup_path = job.state_directory / str(index)
        if os.path.lexists(backup_path) and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(backup_path, path)


def hash_files(job: CheckoutJob, paths: list[Path]) -> dict[Path, str]:
    """Return the blob ids of `paths`, omitting any batch that git cannot hash."""
    blob_ids: dict[Path, str] = {}
    for start in range(0, len(paths), _PATHS_PER_CALL):
        batch = paths[start : start + _PATHS_PER_CALL]
        with suppress(CheckoutRefusedError):
            relative_paths = (str(path.relative_to(job.top)) for path in batch)
            output = job.run_git("hash-object", "--", *relative_paths)
            blob_ids.update(zip(batch, output.decode().split(), strict=True))
    return blob_ids


def was_written_by_git(job: CheckoutJob, path: Path, blob: str) -> bool:
    """Return whether `path` contains `blob`, or a prefix of it that git wrote during `job`."""
    if path.is_symlink():
        return os.readlink(os.fsencode(path)) == job.run_git("cat-file", "blob", blob)  # noqa: PTH115
    if path.stat().st_mtime < (job.state_directory / "writing").stat().st_mtime:
        return False
    content = path.read_bytes()
    if job.run_git("cat-file", "blob", blob).startswith(content):
        return True
    with suppress(CheckoutRefusedError):
        relative_path = path.relative_to(job.top)
        filtered = job.run_git("cat-file", "--filters", f"--path={relative_path}", blob)
        return filtered.startswith(content)
    return False


def run_with_inherited_lock(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], input: bytes
) -> subprocess.CompletedProcess[bytes]:
    env = {**os.environ, **env}
    return subprocess.run(
        argv, cwd=cwd, env=env, input=input, capture_output=True, close_fds=False, check=False
    )


def main() -> None:
    common_dir = sys.argv[1]
    lock_fd = os.open(common_dir, os.O_RDONLY)
    os.set_inheritable(lock_fd, True)
    fcntl.flock(lock_fd, fcntl.LOCK_EX)
    finish_or_roll_back(common_dir, run_with_inherited_lock, was_killed=True)


if __name__ == "__main__":
    main()
