"""Real third-party clients delegate to real subagents. Only the models are scripted."""

import filecmp
import json
import subprocess
import sys

import pytest

from tests.clients.parents import CLIENTS_DIRECTORY, PARENTS
from tests.support import skip_missing_dependency

OFFLINE_SCRIPT = CLIENTS_DIRECTORY.parent / "cluster/offline"
PROTOCOL_VERSIONS = {"typescript-1": "2025-11-25", "typescript-2": "2026-07-28"}


@pytest.fixture
def client_prerequisites():
    stamp_path = CLIENTS_DIRECTORY / "node_modules/.installed.json"
    if not (
        stamp_path.exists()
        and filecmp.cmp(stamp_path, CLIENTS_DIRECTORY / "package.json", shallow=False)
    ):
        skip_missing_dependency("the programs that scripts/setup-clients installs")
    result = subprocess.run([OFFLINE_SCRIPT, "true"], capture_output=True, text=True, check=False)
    if result.returncode:
        skip_missing_dependency(f"a network namespace: {result.stderr.strip()}")


@pytest.mark.usefixtures("client_prerequisites")
@pytest.mark.parametrize("parent", PARENTS)
def test_client_loads_tools_delegates_and_receives_pending_names(parent):
    result = subprocess.run(
        [OFFLINE_SCRIPT, sys.executable, "-m", "tests.clients.delegate", parent, "0.1"],
        cwd=CLIENTS_DIRECTORY.parents[1],
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)

    assert set(report["tools"]) == {tool["name"] for tool in report["served"]}
    for tool in report["served"]:
        definition = report["tools"][tool["name"]]
        assert not [name for name in tool["inputSchema"]["properties"] if name not in definition]

    _, question_reply, continue_reply, _, pending_reply = report["replies"]
    assert question_reply["settled"][0]["question"] == "Which colour?"
    assert (continue_reply["state"], continue_reply["result"]) == ("done", "It is ochre.")
    assert (pending_reply["settled"], pending_reply["pending"]) == ([], ["slow"])
    if parent in PROTOCOL_VERSIONS:
        assert (report["protocol"], report["unknown"]) == (PROTOCOL_VERSIONS[parent], -32602)
