import pytest
from fronts import FRONTS


@pytest.fixture(params=FRONTS)
def front(request):
    return FRONTS[request.param]
