"""A run warns at its start if the login will end for good."""

import json
import time

from hive_subagent.claude import login_expiry
from hive_subagent.testing import Stall, wait_until
from tests.oauth_server import OAuthServer


def write_login(server, expires_in_s):
    """Store a login whose access token lasts an hour, and return the end of its refresh chain."""
    server.write_credentials()
    login = json.loads(server.credentials_path.read_text())
    expires_at = int(time.time()) + expires_in_s
    login["claudeAiOauth"]["refreshTokenExpiresAt"] = expires_at * 1000
    server.credentials_path.write_text(json.dumps(login))
    return expires_at


def list_warnings(view):
    return [note for note in view.get("notes", []) if "claude auth login" in note]


def test_start_warns_only_if_the_login_in_use_ends_soon(rig):
    with OAuthServer(rig, 0) as server:
        daemon = rig.serve(sandbox="external")
        write_login(server, 20 * 86_400)
        assert not list_warnings(daemon.run_subagent("distant", env=server.env))

        (warning,) = login_expiry.iter_warnings(write_login(server, 7200))
        assert not list_warnings(daemon.run_subagent("api-key"))
        daemon.start_subagent("a", stall := Stall(), env=server.env)
        assert wait_until(lambda: list_warnings(daemon.get_status("a"))) == [warning.note]
        stall.release()
        assert list_warnings(daemon.wait_until_settled("a")) == [warning.note]
        # The process is reused, so only `credential_expires_at` can be the source of this one.
        assert list_warnings(daemon.continue_subagent("a", "again")) == [warning.note]
