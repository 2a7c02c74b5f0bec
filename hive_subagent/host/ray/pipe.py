"""The framing of the pipe between the daemon and its driver."""

import asyncio
import pickle
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

_HEADER_BYTES = 8


def write_message(writer: asyncio.StreamWriter, *fields: object) -> None:
    if not writer.is_closing():
        data = pickle.dumps(fields)
        writer.write(len(data).to_bytes(_HEADER_BYTES) + data)


async def read_messages(reader: asyncio.StreamReader) -> AsyncIterator[tuple[Any, ...]]:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(_HEADER_BYTES))
            yield pickle.loads(await reader.readexactly(size))
