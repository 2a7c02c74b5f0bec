"""The real server, in process, on top of a supervisor that only records requests."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import httpx2

from hive_subagent.config import Settings
from hive_subagent.server.app import open_app
from hive_subagent.server.auth import AuthMiddleware
from hive_subagent.server.listener import HttpServer, open_listener

ALLOWED_ORIGIN = "https://allowed.test"


class RecordingSupervisor:
    """Treats every undefined method as an operation, so a new operation needs no change here."""

    is_draining = False
    store = SimpleNamespace(
        revision="1", live_subagents={}, journal=SimpleNamespace(count_by_state=dict)
    )

    def __init__(self):
        self.queries = self.submissions = self.signals = self.merge_queues = self
        self.config = SimpleNamespace(
            error=None, settings=Settings(allowed_origins=[ALLOWED_ORIGIN])
        )
        self.requests = []
        self.schema = None

    def __getattr__(self, name):
        async def record_request(request, **keywords):
            self.requests.append(request)
            return {"called": name, **keywords}

        return record_request

    def apply_project_defaults(self, request):
        return request

    def is_valid_token(self, token):
        return True

    def get_output_schema(self, token):
        return self.schema

    def handle_signal(self, token, request):
        self.requests.append(request)
        return "Accepted."

    def reload_config(self):
        self.config.error = None

    def request_shutdown(self, request):
        self.requests.append(request)


@asynccontextmanager
async def open_authenticated_app(recorder):
    async with open_app(recorder, recorder) as app:
        yield AuthMiddleware(app, lambda: recorder.config.settings, "localhost", "write", "read")


@asynccontextmanager
async def open_test_client(recorder):
    async with (
        open_authenticated_app(recorder) as app,
        httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app),
            base_url="http://localhost",
            headers={"authorization": "Bearer write"},
            trust_env=False,
        ) as client,
    ):
        yield client


@asynccontextmanager
async def serve_on_port(recorder):
    """Serve on a loopback port, for clients that need a socket, and yield the URL."""
    with open_listener("127.0.0.1", 0) as listener:
        async with open_authenticated_app(recorder) as app, anyio.create_task_group() as task_group:
            server = HttpServer(app)
            task_group.start_soon(server.serve, [listener])
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            server.should_exit = True


def build_rpc_request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def build_tool_call(tool, /, **arguments):
    return build_rpc_request("tools/call", name=tool, arguments=arguments)


def get_result_text(response):
    return response.json()["result"]["content"][0]["text"]
