import functools
import zlib

import pytest

import planish


def pytest_addoption(parser):
    parser.addoption(
        "--sample",
        type=int,
        default=40,
        metavar="N",
        help="on a software GPU, run one in N of the shared tests",
    )


@functools.cache
def is_software(device):
    return planish.capabilities(device).type == "software"


def pytest_collection_modifyitems(config, items):
    """A software GPU takes about a second to compile a kernel. The sample is the same on every run."""

    def is_kept(item):
        place = item.callspec.params.get("place") if hasattr(item, "callspec") else None
        return (
            not isinstance(place, tuple)
            or not is_software(place[0])
            or zlib.crc32(item.name.encode()) % config.option.sample == 0
        )

    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANISH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
