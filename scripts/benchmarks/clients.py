"""Minimal clients, so that the benchmarks measure the server and not a client library."""

import json
import os
import select
import socket
import subprocess
from urllib.parse import urlsplit

PROTOCOL_VERSION = "2026-07-28"  # the version that Claude Code uses
_REQUEST_META = {
    "io.modelcontextprotocol/protocolVersion": PROTOCOL_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class HttpClient:
    """An HTTP and MCP client on one persistent connection."""

    def __init__(self, url, token):
        address = self._address = urlsplit(url)
        self._default_headers = f"host: {address.netloc}\r\nauthorization: Bearer {token}\r\n"
        self._etag = ""
        self._open_connection()

    def _open_connection(self):
        self._socket = socket.create_connection((self._address.hostname, self._address.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def send_request(self, method, path, body=None, headers=""):
        if select.select([self._socket], [], [], 0)[0]:  # the server closed the idle connection
            self._reader.close()
            self._socket.close()
            self._open_connection()
        content = b"" if body is None else json.dumps(body, default=os.fspath).encode()
        headers = f"{self._default_headers}{headers}content-length: {len(content)}\r\n"
        self._socket.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode() + content)
        status_code, content_length = int(self._reader.readline().split()[1]), 0
        while (line := self._reader.readline()) != b"\r\n":
            if line.startswith(b"content-length"):
                content_length = int(line.partition(b":")[2])
            elif line.startswith(b"etag"):
                self._etag = line.partition(b":")[2].strip().decode()
        response_body = self._reader.read(content_length)
        assert status_code in (200, 304), response_body
        return response_body

    def poll_subagents(self):
        headers = f"if-none-match: {self._etag}\r\n"
        return self.send_request("GET", "/api/subagents", headers=headers)

    def send_rpc(self, method, **params):
        headers = f"mcp-protocol-version: {PROTOCOL_VERSION}\r\nmcp-method: {method}\r\n"
        if "name" in params:
            headers += f"mcp-name: {params['name']}\r\n"
        params["_meta"] = _REQUEST_META
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(self.send_request("POST", "/mcp", message, headers))["result"]

    def call_tool(self, tool, /, **arguments):
        result = self.send_rpc("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]

    def remove_all_subagents(self):
        for view in self.call_tool("status", limit=1000)["subagents"]:
            self.call_tool("remove", name=view["name"], force=True)


def connect_to_daemon(rig):
    return HttpClient(rig.url, rig.home.token)


class JsonLinesProcess:
    """A child process that exchanges JSON lines on stdin and stdout."""

    def __init__(self, argv, env, cwd):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )

    def send_message(self, **message):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def read_until(self, key, value):
        """Return the next message whose `key` equals `value`, discarding those before it."""
        messages = map(json.loads, self._process.stdout)
        return next(message for message in messages if message.get(key) == value)

    def close(self):
        self._process.communicate()
