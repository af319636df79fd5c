import gc
from pathlib import Path

import pytest

from tests.support import fork_server, skips
from tests.support.cli import Cli
from tests.support.clocks import ManualClock

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "tests" / "examples"


def pytest_configure(config):
    config.pluginmanager.register(skips)
    if config.pluginmanager.hasplugin("xdist"):
        config.pluginmanager.register(fork_server)
    gc.set_threshold(1_000_000)


def pytest_collection_finish():
    """What the tests imported lives to the end, and each full collection would walk it again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)


@pytest.fixture
def cli(tmp_path, tmp_path_factory):
    runner = Cli(tmp_path_factory.mktemp("streams"), tmp_path)
    yield runner
    runner.close()


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    """For a run that several tests read."""
    runner = Cli(tmp_path_factory.mktemp("streams"), tmp_path_factory.mktemp("cwd"))
    yield runner
    runner.close()


@pytest.fixture
def clock(tmp_path_factory):
    """Give it to a command as `clock=`, or call `clock.install(monkeypatch.setattr)` for this process."""
    return ManualClock(tmp_path_factory.mktemp("clock") / "seconds")


@pytest.fixture(scope="session")
def shared():
    """Other people's published results, which this repository does not carry."""
    path = ROOT.parent / "shared"
    if not path.is_dir():
        pytest.skip(skips.NO_REFERENCE_DATA)
    return path
