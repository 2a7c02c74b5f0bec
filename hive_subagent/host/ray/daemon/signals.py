"""Handles the signals that a node forwards."""

from collections.abc import Mapping

import httpx2

from hive_subagent.host.ray.messages import SignalRequest, SignalResponse

_HOP_BY_HOP_HEADERS = {
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
}


async def forward_signal(http_client: httpx2.AsyncClient, signal: SignalRequest) -> SignalResponse:
    """Send `signal` to the daemon's route, which resolves its token as for a local subagent."""
    try:
        response = await http_client.post(
            signal.path, headers=_filter_headers(signal.headers), content=signal.body
        )
    except httpx2.HTTPError, UnicodeError:
        return SignalResponse(b"", 502, {})
    return SignalResponse(response.content, response.status_code, _filter_headers(response.headers))


def _filter_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _HOP_BY_HOP_HEADERS}
