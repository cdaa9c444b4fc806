import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="seed for data and draws; any must pass")


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.config.getoption("--seed"))
