"""The server that relays signals from a node. These tests start no Ray process."""

import httpx2
import pytest

from hive_subagent.host.ray.messages import SignalResponse
from hive_subagent.host.ray.node.signals import MAX_BODY_BYTES, SignalRelay


@pytest.mark.anyio
async def test_body_over_size_limit_is_not_forwarded():
    async def stream_body(size):
        yield b"x" * size

    def forward_signal(signal):
        forwarded_sizes.append(len(signal.body))
        relay.set_response(signal.request_id, SignalResponse(b"", 202, {}))

    forwarded_sizes = []
    async with (
        SignalRelay(forward_signal).run_server() as relay,
        httpx2.AsyncClient(base_url=relay.url, trust_env=False) as client,
    ):
        for size, expected_status in ((MAX_BODY_BYTES, 202), (MAX_BODY_BYTES + 1, 413)):
            for content in (b"x" * size, stream_body(size)):
                response = await client.post("/signal/mcp/t", content=content)
                assert response.status_code == expected_status
    assert forwarded_sizes == [MAX_BODY_BYTES, MAX_BODY_BYTES]
