"""The daemon's HTTP and MCP stack with a single no-op tool, served on an inherited socket."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.routing import Route

from hive_subagent.config import Settings
from hive_subagent.core.validation import Request
from hive_subagent.server.auth import AuthMiddleware
from hive_subagent.server.endpoint import McpEndpoint, McpTool
from hive_subagent.server.listener import HttpServer, open_listener

NOOP_TOKEN = "noop"


@contextmanager
def run_noop_server():
    """Run the server in a child process, and yield its URL."""
    repository_root = Path(__file__).parents[2]
    with open_listener("127.0.0.1", 0) as listener:
        argv = [sys.executable, "-m", __spec__.name, str(listener.fileno())]
        with subprocess.Popen(argv, cwd=repository_root, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


async def serve_requests(listener):
    async def handle_call(*_):
        return {}

    endpoint = McpEndpoint([McpTool("noop", Request, "Does nothing.", handle_call)])
    settings = Settings()
    router = Starlette(routes=[Route("/mcp", endpoint), Route("/signal/mcp/{token}", endpoint)])
    app = AuthMiddleware(router, lambda: settings, "127.0.0.1", NOOP_TOKEN, "unused")
    async with endpoint.run_session_managers():
        await HttpServer(app).serve([listener])


if __name__ == "__main__":
    anyio.run(serve_requests, socket.socket(fileno=int(sys.argv[1])))
