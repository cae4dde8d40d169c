"""Runs every test that takes `device` once for each device of this machine."""

import pytest

import planish


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        metafunc.parametrize("place", [(name, None) for name in planish.devices()], ids=planish.devices())


@pytest.fixture
def device(place):
    return place[0]
