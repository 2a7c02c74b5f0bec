"""The JSON API and its authentication."""

import json
import re
import socket
from contextlib import contextmanager
from itertools import islice
from urllib.parse import urlsplit

import jsonschema_rs
import pytest

from hive_subagent import __version__
from hive_subagent.testing import Say, Stall, need_help, write_file
from tests.unit.server.support import ALLOWED_ORIGIN


def build_auth_header(token):
    return {"authorization": f"Bearer {token}"}


@contextmanager
def open_event_stream(daemon, after_seq=None):
    headers = build_auth_header(daemon.home.read_token)
    if after_seq is not None:
        headers["last-event-id"] = str(after_seq)
    url = f"{daemon.url}/api/events"
    with daemon.http.stream("GET", url, headers=headers, timeout=60) as response:
        yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def test_every_route_requires_token_unless_public(daemon):
    paths = daemon.send_request("GET", "/api/openapi.json").json()["paths"]
    routes = [(method, path.replace("{name}", "a")) for path in paths for method in paths[path]]
    for method, path in [*routes, ("post", "/mcp"), ("get", "/other"), ("post", "/")]:
        is_public = path in ("/api/status", "/api/version")
        for headers in ({}, build_auth_header("wrong"), {"authorization": daemon.home.token}):
            status = daemon.http.request(method, daemon.url + path, headers=headers).status_code
            assert status == (200 if is_public else 401), path
        if method != "get":
            response = daemon.http.request(
                method, daemon.url + path, headers=build_auth_header(daemon.home.read_token)
            )
            assert response.status_code == 403, path
    assert daemon.http.get(f"{daemon.url}/api/version").json() == {"version": __version__}
    assert daemon.http.get(f"{daemon.url}/static/%2e%2e/app.py").status_code == 404


def test_unknown_host_or_origin_is_rejected_on_every_route(rig):
    daemon = rig.serve(allowed_hosts=["hive.test"], allowed_origins=["https://allowed.test"])
    for path in ("/", "/api/status", "/api/subagents", "/mcp", "/signal/mcp/x"):
        for headers in (
            {"host": "evil.test"},
            {"host": "localhost.evil.test"},
            {"origin": "https://evil.test"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
        ):
            response = daemon.send_request("GET", path, headers=headers)
            assert response.status_code == 403, (path, headers)
    for headers in ({"host": "hive.test:80"}, {"host": "[::1]:1"}, {"origin": daemon.url}):
        assert daemon.send_request("GET", "/api/subagents", headers=headers).status_code == 200
    origin_header = {"origin": "https://allowed.test"}
    preflight_headers = {"access-control-request-method": "DELETE", **origin_header}
    preflight = daemon.http.options(f"{daemon.url}/api/subagents", headers=preflight_headers)
    assert preflight.is_success
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    cors_response = daemon.send_request("GET", "/api/subagents", headers=origin_header)
    assert cors_response.headers["access-control-allow-origin"] == "https://allowed.test"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("path", "requested_headers"),
    [
        ("/mcp", "authorization, mcp-protocol-version, Mcp-Method, Mcp-Name, mcp-session-id"),
        ("/api/subagents/a/continue", "authorization, content-type, Idempotency-Key"),
    ],
)
async def test_preflight_from_allowed_origin_permits_api_headers(client, path, requested_headers):
    preflight_headers = {
        "access-control-request-method": "POST",
        "access-control-request-headers": requested_headers,
    }
    allowed_response = await client.options(
        path, headers={"origin": ALLOWED_ORIGIN, **preflight_headers}
    )
    assert allowed_response.status_code == 200
    foreign_response = await client.options(
        path, headers={"origin": "https://evil.test", **preflight_headers}
    )
    assert foreign_response.status_code == 403


@pytest.mark.anyio
async def test_idempotency_key_is_validated_and_forwarded(client, recorder):
    async def post_with_key(action, key, **body):
        headers = {"idempotency-key": key}
        return (await client.post(f"/api/subagents/a/{action}", headers=headers, json=body)).json()

    for key in (b"", b"k" * 256, "é".encode(), b"a\tb"):
        error_body = await post_with_key("continue", key, prompt="p")
        assert error_body["error"].startswith("invalid: Idempotency-Key is not 1 to 255")
    assert not recorder.requests
    for key in ("k", "k" * 255, '"in quotes"'):
        assert await post_with_key("continue", key, prompt="p") == {
            "called": "continue_subagent",
            "idempotency_key": key,
        }
    assert await post_with_key("interrupt", "k") == {"called": "interrupt_subagents"}
    paths = (await client.get("/api/openapi.json")).json()["paths"]
    idempotent_paths = [path for path in paths if "Idempotency-Key" in json.dumps(paths[path])]
    assert idempotent_paths == ["/api/subagents", "/api/subagents/{name}/continue", "/api/continue"]


@pytest.mark.anyio
async def test_openapi_document_declares_each_path_parameter(client):
    for path, methods in (await client.get("/api/openapi.json")).json()["paths"].items():
        for method in methods.values():
            names = [item["name"] for item in method.get("parameters", []) if item["in"] == "path"]
            assert names == re.findall(r"{(\w+)}", path), path


def test_routes_match_tools_and_openapi_document(daemon):
    document = daemon.send_request("GET", "/api/openapi.json").json()

    def call_route(method, route, status=200, **options):
        response = daemon.send_request(
            method, "/api/subagents" + route.replace("{name}", "a"), **options
        )
        assert response.status_code == status, response.text
        documented_responses = document["paths"]["/api/subagents" + route][method]["responses"]
        content = documented_responses.get(str(status), documented_responses["default"])["content"]
        schema = content["application/json"]["schema"]
        jsonschema_rs.validate({**schema, "components": document["components"]}, response.json())
        return response.json()

    daemon.add_script("a", write_file(daemon.root / "outside", "x"), Say("Done."), Stall())
    start_body = {"name": "a", "prompt": "<a>", "dir": str(daemon.folder), "wait_s": 60}
    assert call_route("post", "", json={**start_body, "dry_run": True})["dry_run"]
    request = call_route("post", "", json=start_body)["approval"]["request"]
    assert call_route("post", "", 409, json=start_body)["error"].startswith("conflict:")
    assert call_route("post", "", 400, content="{")["kind"] == "invalid"
    call_route("post", "/{name}/approve", json={"request": request, "allow": False, "wait_s": 60})
    full_view = daemon.get_status("a", detail="full")
    assert call_route("get", "/{name}", params={"detail": "full"}) == full_view
    assert call_route("get", "") == daemon.call("status")
    assert call_route("get", "/{name}/log", params={"limit": 2}) == daemon.call(
        "log", name="a", limit=2
    )
    assert call_route("post", "/{name}/continue", json={"prompt": "more"})["state"] == "running"
    assert call_route("post", "/{name}/interrupt")["state"] == "interrupted"
    metrics = daemon.send_request("GET", "/metrics").text
    assert 'hive_subagents{state="interrupted"} 1.0' in metrics
    assert 'hive_runs_total{state="done"} 1.0' in metrics
    assert call_route("delete", "/{name}", params={"force": True})["removed"]
    assert call_route("get", "/{name}", 404)["kind"] == "not_found"


def test_listing_sorts_input_required_first_and_paginates(daemon):
    for directory in ("sub", "sub-2"):
        (daemon.folder / directory).mkdir()
    daemon.run_subagent("asks", need_help("?"), dir=daemon.folder / "sub")
    daemon.start_subagent("live", Stall(), dir=daemon.folder / "sub-2")
    daemon.run_subagent("ended")

    def list_names(**options):
        return [view["name"] for view in daemon.call("status", **options)["subagents"]]

    assert (
        list_names()
        == list_names(dir=daemon.folder)
        == list_names(dir="/")
        == ["asks", "live", "ended"]
    )
    assert (list_names(dir=daemon.folder / "sub"), list_names(state="done")) == (
        ["asks"],
        ["ended"],
    )
    page = daemon.call("status", limit=2, detail="full")
    assert (page["total"], page["detail"], list_names(cursor=page["cursor"])) == (
        3,
        "full",
        ["ended"],
    )
    assert not any("result" in view for view in daemon.call("status")["subagents"])


def test_unchanged_listing_returns_304(daemon):
    def poll_listing(etag):
        return daemon.send_request("GET", "/api/subagents", headers={"if-none-match": etag})

    etag = poll_listing("").headers["etag"]
    assert poll_listing(etag).status_code == 304
    daemon.run_subagent("a")
    assert poll_listing(etag).json()["total"] == 1
    daemon.stop_daemon()
    daemon.serve()
    assert poll_listing(etag).json()["total"] == 1


def test_event_stream_resumes_after_restart(daemon):
    with open_event_stream(daemon) as stream:
        daemon.run_subagent("a", Say("One."))
        first, second = islice(stream, 2)
    assert (first["name"], first["kind"], second["state"]) == ("a", "prompt", "queued")
    daemon.kill_daemon()
    remaining_seqs = [entry["seq"] for entry in daemon.serve().read_log("a")[2:]]
    with open_event_stream(daemon, second["seq"]) as stream:
        resumed = list(islice(stream, len(remaining_seqs)))
        daemon.call("remove", name="a")
        assert next(stream)["kind"] == "removed"
    assert [entry["seq"] for entry in resumed] == remaining_seqs
    assert resumed[-1]["view"]["result"] == "One."


def test_stalled_stream_client_blocks_neither_runs_nor_shutdown(daemon):
    address = urlsplit(daemon.url)
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect((address.hostname, address.port))
        head = "GET /api/events HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer"
        reader.sendall(f"{head} {daemon.home.token}\r\n\r\n".encode())
        assert daemon.run_subagent("a", Say("word " * 2_000_000))["state"] == "done"
        process = daemon.process
        daemon.stop_daemon()
        assert process.returncode == 0


def test_idempotency_key_reuse_with_different_message_is_conflict(daemon):
    def send_message(prompt):
        headers, body = {"idempotency-key": "k"}, {"prompt": prompt, "wait_s": 60}
        return daemon.send_request("POST", "/api/subagents/a/continue", headers=headers, json=body)

    daemon.run_subagent("a")
    assert [send_message("one").json()["state"] for _ in range(2)] == ["done", "done"]
    assert send_message("two").status_code == 409
    assert [entry["kind"] for entry in daemon.read_log("a")].count("prompt") == 2
