"""No way of stopping a subagent loses a rotated refresh token."""

import pytest

from hive_subagent.testing import Stall, wait_until
from tests.oauth_server import ROTATED_TOKEN, OAuthServer

# Longer than `claude` lives after EOF or SIGTERM. The reaper cannot prevent the EOF.
SLOW_REFRESH_S, USUAL_REFRESH_S = 7, 3


@pytest.mark.parametrize(
    ("stop_daemon_or_run", "delay_s"),
    [
        (lambda daemon: daemon.call("interrupt", name="a"), SLOW_REFRESH_S),
        (lambda daemon: daemon.call("interrupt", name="a", force=True), USUAL_REFRESH_S),
        (lambda daemon: daemon.stop_daemon(), USUAL_REFRESH_S),
        (lambda daemon: daemon.kill_daemon(), USUAL_REFRESH_S),
    ],
    ids=["interrupt", "force", "shutdown", "reaper"],
)
def test_stop_waits_for_token_refresh(rig, stop_daemon_or_run, delay_s):
    with OAuthServer(rig, delay_s) as server:
        server.write_credentials(expires_in_s=-10)
        daemon = rig.serve(sandbox="external")
        daemon.start_subagent("a", Stall(), env=server.env)
        assert server.refresh_started.wait(30)
        stop_daemon_or_run(daemon)
        wait_until(lambda: not rig.list_subagent_processes())
        assert server.read_refresh_token() == ROTATED_TOKEN
