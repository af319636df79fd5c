from pathlib import Path

import pytest

from tests.support.cli import Cli

ROOT = Path(__file__).parent.parent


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


@pytest.fixture(scope="session")
def shared():
    path = ROOT.parent / "shared"
    if not path.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return path
