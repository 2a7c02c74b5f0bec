from contextlib import closing

import pytest

from tests.unit.supervisor.harness import SupervisorHarness


@pytest.fixture
def harness():
    with closing(SupervisorHarness(max_running=20)) as harness:
        yield harness
