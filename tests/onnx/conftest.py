import os

import pytest
from runner import Runner


@pytest.fixture(scope="session", params=os.environ.get("PACENOTE_TEST_BACKENDS", "reference,cpu").split(","))
def runner(request):
    child = Runner(request.param)
    yield child
    child.close()
