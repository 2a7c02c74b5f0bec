"""Selects the `claude` program by its self-test, since the program updates itself every few days.

A result is cached by the program's fingerprint, so a usual launch costs one `stat`. All of this
blocks, and runs as a job.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from anyio.from_thread import check_cancelled
from filelock import FileLock, Timeout

from hive_subagent import __version__
from hive_subagent.claude import program, variables
from hive_subagent.config import Settings
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.records import SandboxStatus
from hive_subagent.core.text import format_single_line, replace_invalid_utf8
from hive_subagent.home import write_private_file
from hive_subagent.processes import jobs

_SELF_TEST_MODULE = "hive_subagent.testing.self_test"
_FAILURE_TTL_S = 60
_MAX_CACHED_RESULTS = 20


@dataclass(frozen=True)
class SelfTestResult:
    """The properties that did not hold in each kind of launch."""

    cold: list[str]
    prestarted: list[str]
    tested_at: float

    @property
    def has_failures(self) -> bool:
        return bool(self.cold or self.prestarted)


@dataclass(frozen=True)
class ClaudeSelection:
    path: str
    can_prestart: bool = True
    notes: tuple[str, ...] = ()  # what failed, and what is used instead


@dataclass
class ClaudeSelector:
    cache_file: Path
    get_settings: Callable[[], Settings]
    _results: dict[str, SelfTestResult] = field(default_factory=dict)  # by fingerprint

    def select_program(self, sandbox: SandboxStatus, retest_before: float = 0) -> ClaudeSelection:
        """Return the configured program if it passes, or else the bundled copy if that does.

        A failure recorded before the time `retest_before` is tested again. Raises
        UnavailableError, which lists the failures, if neither program passes.
        """
        settings = self.get_settings()
        preferred_path = program.locate_claude(settings.claude)
        if not settings.self_test:
            return ClaudeSelection(preferred_path)
        try:
            return self._select_passing_program(preferred_path, sandbox, retest_before)
        except UnavailableError:
            # An old failure, such as one under overload, must not block all launches.
            expiry = max(retest_before, time.time() - _FAILURE_TTL_S)
            return self._select_passing_program(preferred_path, sandbox, expiry)

    def _select_passing_program(
        self, preferred_path: str, sandbox: SandboxStatus, retest_before: float
    ) -> ClaudeSelection:
        notes: list[str] = []
        candidates = dict.fromkeys((preferred_path, str(program.get_bundled_claude_path())))
        for path in filter(os.path.exists, candidates):
            result = self._get_result(path, sandbox, retest_before)
            if result.cold:
                notes.append(f"{path} failed the self-test: {_format_failures(result.cold)}.")
                continue
            if notes:
                notes.append("The bundled copy of claude is used instead.")
            if result.prestarted:
                notes.append(
                    f"{path} is launched cold, since it failed the self-test when prestarted:"
                    f" {_format_failures(result.prestarted)}."
                )
            return ClaudeSelection(path, not result.prestarted, tuple(notes))
        raise UnavailableError(
            f"no claude program can be used. {' '.join(notes)}"
            " `hive-subagent doctor` repeats the self-test."
        )

    def _get_result(
        self, path: str, sandbox: SandboxStatus, retest_before: float
    ) -> SelfTestResult:
        fingerprint = _compute_fingerprint(path, sandbox)

        def load_result() -> SelfTestResult | None:
            result = self._results.get(fingerprint)
            if not result or result.has_failures:  # `doctor` may have tested it again
                self._results |= self._read_cache()
                result = self._results.get(fingerprint)
            is_expired = result and result.has_failures and result.tested_at < retest_before
            return None if is_expired else result

        if result := load_result():
            return result
        with self._lock_cache():
            if not (result := load_result()):
                result = _run_self_test(path, sandbox)
                if result.has_failures:  # only a failure that repeats is the program's
                    result = _run_self_test(path, sandbox)
                self._results.pop(fingerprint, None)
                self._results[fingerprint] = result
                self._write_cache()
        return result

    def _read_cache(self) -> dict[str, SelfTestResult]:
        """Return the stored results. A missing or damaged file only costs another self-test."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            rows = json.loads(self.cache_file.read_bytes())
            return {fingerprint: SelfTestResult(**row) for fingerprint, row in rows.items()}
        return {}

    def _write_cache(self) -> None:
        latest_results = list(self._results.items())[-_MAX_CACHED_RESULTS:]
        rows = {fingerprint: asdict(result) for fingerprint, result in latest_results}
        with suppress(OSError):  # on a full disk, the result is kept in memory
            write_private_file(self.cache_file, json.dumps(rows))

    @contextmanager
    def _lock_cache(self) -> Iterator[None]:
        """Let one self-test run at a time, among threads and processes. The wait is cancellable."""
        self.cache_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self.cache_file.with_suffix(".lock"))
        while not lock.is_locked:
            check_cancelled()
            with suppress(Timeout):
                lock.acquire(timeout=0.1)
        try:
            yield
        finally:
            lock.release()


def _compute_fingerprint(path: str, sandbox: SandboxStatus) -> str:
    """Hash all inputs of a result. An update changes only the version of a wrapper script."""
    resolved_path = Path(path).resolve()
    stat_result = resolved_path.stat()
    inputs = (
        resolved_path,
        stat_result.st_size,
        stat_result.st_mtime_ns,
        program.get_claude_version(path),
    )
    return hashlib.sha256(ascii((*inputs, sandbox == "on", __version__)).encode()).hexdigest()


def _run_self_test(path: str, sandbox: SandboxStatus) -> SelfTestResult:
    env = {"PATH": variables.get_inherited_env()["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    argv = [sys.executable, "-P", "-m", _SELF_TEST_MODULE, path, sandbox]
    process = jobs.run_subprocess(argv, Path(os.sep), env, uses_network=True)
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return SelfTestResult([f"the self-test did not finish: {reason}"], [], time.time())
    return SelfTestResult(**json.loads(process.stdout), tested_at=time.time())


def _format_failures(failures: list[str]) -> str:
    return "; ".join(
        replace_invalid_utf8(format_single_line(failure, 400)).rstrip(".") for failure in failures
    )
