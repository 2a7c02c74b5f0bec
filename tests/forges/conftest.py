from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from hive_subagent.config import Settings
from hive_subagent.forges import api_client, connections
from hive_subagent.supervisor import pull_request_follower
from tests.forges.fake_github import TOKEN, FakeGitHub
from tests.forges.gitea_server import run_gitea
from tests.forges.support import DeliveryRig
from tests.unit.conftest import project  # noqa: F401


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with run_gitea(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def github(project):  # noqa: F811
    with FakeGitHub(project.root).serve() as server:
        server.connect_project(project.directory)
        yield server


@pytest.fixture
def open_delivery(project, monkeypatch):  # noqa: F811
    """Return a function that builds a DeliveryRig for a forge, with short poll intervals."""
    monkeypatch.setattr(pull_request_follower, "MIN_POLL_INTERVAL_S", 0.3)
    monkeypatch.setattr(pull_request_follower, "CI_START_TIMEOUT_S", 0)
    monkeypatch.setattr(api_client, "GITHUB_WRITE_INTERVAL_S", 0)
    monkeypatch.setattr(api_client, "PAGE_SIZE", 2)
    monkeypatch.setattr(connections, "MAX_REUSE_S", 0)
    with ExitStack() as stack:

        def open_rig(forge_type, url, token):
            (project.root / "token").write_text(f"{token}\n")
            forge = {"type": forge_type, "token_command": f"cat {project.root}/token"}
            settings = Settings(forges={url.removeprefix("http://"): forge})
            portal = stack.enter_context(start_blocking_portal())
            rig = DeliveryRig(project, portal, settings)
            stack.enter_context(portal.wrap_async_context_manager(rig.delivery))
            stack.callback(rig.cancel_delivery)
            return rig

        yield open_rig


@pytest.fixture
def delivery(github, open_delivery):
    return open_delivery("github", github.url, TOKEN)
