import pytest
from runner import BACKENDS, Runner


@pytest.fixture(scope="session", params=BACKENDS)
def runner(request):
    child = Runner(request.param)
    yield child
    child.close()
