"""The frames that the daemon writes to a `claude` process."""

import itertools
import json
from collections.abc import Callable
from typing import Any

type Frame = dict[str, Any]


class ControlChannel:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._request_counter = itertools.count()

    def send_request(self, subtype: str, **fields: Any) -> str:
        """Send a control request, and return its id, which starts with `subtype` and a space."""
        request_id = f"{subtype} {next(self._request_counter)}"
        request = {"subtype": subtype, **fields}
        self.send_frame({"type": "control_request", "request_id": request_id, "request": request})
        return request_id

    def send_response(self, request_id: str, body: Frame) -> None:
        response = {"subtype": "success", "request_id": request_id, "response": body}
        self.send_frame({"type": "control_response", "response": response})

    def send_frame(self, frame: Frame) -> None:
        self._write(json.dumps(frame).encode() + b"\n")
