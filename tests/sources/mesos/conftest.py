import pytest

from tests.sources.mesos.replies import Watch


@pytest.fixture(params=[False, True], ids=["one process", "a new process each poll"])
def forgetful(request):
    return request.param


@pytest.fixture
async def watch(stub, forgetful):
    async with Watch(stub, forgetful=forgetful) as tap:
        yield tap
