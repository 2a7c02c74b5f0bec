import pytest

from tests.unit.server.support import RecordingSupervisor, open_test_client


@pytest.fixture
def recorder():
    return RecordingSupervisor()


@pytest.fixture
async def client(recorder):
    async with open_test_client(recorder) as client:
        yield client
