"""Runs the parsers in a child process, since some inputs take minutes to parse."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import anyio
import structlog
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic_core import from_json, to_json

from hive_subagent.server.markup import Node

CPU_LIMIT_S = 1
_RESPONSE_TIMEOUT_S = 10
_MAX_RESPONSE_BYTES = 16 << 20
_CHILD_COMMAND = (sys.executable, "-P", "-m", "hive_subagent.server.markup.child", str(CPU_LIMIT_S))
_CHILD_IO_ERRORS = (
    OSError,
    anyio.BrokenResourceError,
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
)

log = structlog.get_logger()


class MarkupRenderer:
    """Starts the child on first use and reuses it. A result of None means: show plain text."""

    def __init__(self) -> None:
        self._child: Process | None = None
        self._lock = anyio.Lock()

    async def render_markdown[Key](self, texts: Mapping[Key, str]) -> dict[Key, list[Node] | None]:
        return await self._run_jobs({key: ("markdown", text) for key, text in texts.items()})

    async def render_patches(
        self, patches: Mapping[str, str]
    ) -> dict[str, list[list[Node]] | None]:
        return await self._run_jobs({path: ("patch", text, path) for path, text in patches.items()})

    async def aclose(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            with anyio.CancelScope(shield=True):
                await child.aclose()

    async def _run_jobs[Key](self, jobs: Mapping[Key, object]) -> dict[Key, Any]:
        if not jobs:
            return {}
        async with self._lock:
            try:
                with anyio.fail_after(_RESPONSE_TIMEOUT_S):
                    return dict(zip(jobs, await self._send_jobs(list(jobs.values())), strict=True))
            except BaseException as error:
                # Otherwise a late response would be read as that of the next request.
                await self.aclose()
                if not isinstance(error, _CHILD_IO_ERRORS):
                    raise
                log.warning("markup.failed", error=repr(error))
                return dict.fromkeys(jobs)

    async def _send_jobs(self, jobs: Sequence[object]) -> list[Any]:
        # Use a new session, so that Ctrl-C at the daemon's terminal does not reach the child.
        child = self._child = self._child or await anyio.open_process(
            _CHILD_COMMAND, stderr=None, start_new_session=True
        )
        assert child.stdin and child.stdout
        await child.stdin.send(to_json(jobs) + b"\n")
        stdout = BufferedByteReceiveStream(child.stdout)
        response = await stdout.receive_until(b"\n", _MAX_RESPONSE_BYTES)
        return list(from_json(response))
