"""A Messages API on loopback that replies from scripts."""

import json
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from hive_subagent.core.prompts import CLARIFICATION_PROMPT
from hive_subagent.testing.steps import Call, Fail, Request, Say, Stall, Step

# Every reply reports the same usage, so the total cost is proportional to the reply count.
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass
class Script:
    """The replies for one marker, and the requests that they answered."""

    steps: deque[Step]
    fallback: Step
    requests: list[Request] = field(default_factory=list)


class ScriptedAPI:
    """Serves each request from the script whose marker occurs last in its prompts.

    If no marker occurs, it replies with `default`. `record=False` stores no requests, for long
    runs. `response_headers` are added to every successful reply.

    When the daemon asks whether a turn with no signal was the end of the work, it says "Done.",
    and neither uses a step nor records the request, unless that prompt is itself a marker.
    """

    def __init__(self, default: Step = Say("ok"), *, record: bool = True) -> None:
        self.default_step = default
        self.requests: list[Request] = []
        self.reply_count = 0
        self.response_headers: dict[str, str] = {}
        self._should_record = record
        self._scripts: dict[str, Script] = {}
        self._stalls: list[Stall] = []
        self._lock = threading.Lock()
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def script(self, marker: str, *steps: Step, then: Step = Say("ok")) -> Script:
        """Register a script for `marker`: one of `steps` per request, then always `then`."""
        with self._lock:
            script = self._scripts[marker] = Script(deque(steps), then)
        return script

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for stall in self._stalls:
            stall.release()
        self._server.shutdown()
        self._server.server_close()

    def _take_next_step(self, request: Request) -> Step:
        text = "\n".join(request.prompts)
        with self._lock:
            markers = [marker for marker in self._scripts if marker in text]
            if _asks_for_signal(request) and CLARIFICATION_PROMPT not in self._scripts:
                return Say("Done.")
            if self._should_record:
                self.requests.append(request)
            if not markers:
                return self.default_step
            last_marker = max(markers, key=lambda marker: (text.rindex(marker), len(marker)))
            script = self._scripts[last_marker]
            if self._should_record:
                script.requests.append(request)
            return script.steps.popleft() if script.steps else script.fallback

    def _wait_for_release(self, stall: Stall) -> None:
        self._stalls.append(stall)
        stall.reached.set()
        stall.released.wait(stall.seconds)
        self._stalls.remove(stall)

    def _count_reply(self) -> None:
        with self._lock:
            self.reply_count += 1


def _asks_for_signal(request: Request) -> bool:
    replies = [message["role"] == "assistant" for message in request.body["messages"]]
    new_count = replies[::-1].index(True) if any(replies) else len(replies)
    new_messages = request.body["messages"][len(replies) - new_count :]
    return CLARIFICATION_PROMPT in Request({"messages": new_messages}).prompts


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, api: ScriptedAPI) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api = api


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # an interrupted `claude` disconnects
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.partition("?")[0] != "/v1/messages":
            self._send_failure(Fail(404, "not_found_error", f"{self.path} is not scripted"))
            return
        api, request = self.server.api, Request(json.loads(body))
        step, is_streaming = api._take_next_step(request), False
        while isinstance(step, Stall) or callable(step):
            if isinstance(step, Stall):
                if step.mid_stream and not is_streaming:
                    is_streaming = True
                    self._start_stream(request)
                api._wait_for_release(step)
                step = step.then
            else:
                step = step(request)
        if isinstance(step, Fail):
            self._send_failure(step)
            return
        if not is_streaming:
            self._start_stream(request)
        api._count_reply()
        self._send_events(*_build_reply_events(step), is_last=True)

    def _start_stream(self, request: Request) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        for name, value in self.server.api.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [],
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0},
        }
        self._send_events({"type": "message_start", "message": message})

    def _send_events(self, *events: dict[str, Any], is_last: bool = False) -> None:
        frames = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        data = "".join(frames).encode()
        self.wfile.write(b"%x\r\n%b\r\n%b" % (len(data), data, b"0\r\n\r\n" if is_last else b""))

    def _send_failure(self, failure: Fail) -> None:
        error = {"type": "error", "error": {"type": failure.type, "message": failure.message}}
        data = json.dumps(error).encode()
        self.send_response(failure.status)
        headers = {"content-type": "application/json", "content-length": str(len(data))}
        for name, value in {**headers, **failure.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _build_reply_events(step: Say | Call | list[Call]) -> Iterator[dict[str, Any]]:
    parts = step if isinstance(step, list) else [step]
    blocks = [block for part in parts for block in _build_content_blocks(part)]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage, stop_reason = {"output_tokens": OUTPUT_TOKENS}, "tool_use"
    if isinstance(step, Say):
        stop_reason = step.stop_reason
        usage |= {"input_tokens": step.input_tokens} if step.input_tokens else {}
        usage["output_tokens"] = step.output_tokens or OUTPUT_TOKENS
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


def _build_content_blocks(part: Say | Call) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    if text := part.text if isinstance(part, Say) else part.say:
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if isinstance(part, Call):
        yield (
            {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": part.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(part.input)},
        )
