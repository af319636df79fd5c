"""Installs the package outside the checkout. Its dependencies are borrowed from this environment."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.conftest import ROOT

UV = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools" / "bin")
SOURCES = (
    "pyproject.toml",
    "README.md",
    "LICENSE",
    "specdsl",
    "runtime",
    "environments",
    "templates",
    "specs",
)


def run(*command, cwd=None):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # or each command would compile the package again
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(package, venv):
    run(UV, "venv", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv / "bin" / "python", "--no-deps", package)
    [site] = venv.glob("lib/*/site-packages")
    return site


def files_in(site):
    """By digest, apart from the installer's notes on where the package came from."""
    return {
        path.relative_to(site): hashlib.sha256(path.read_bytes()).digest()
        for path in site.rglob("*")
        if path.is_file()
        and path.parent.name != "__pycache__"
        and (path.parent.suffix != ".dist-info" or path.name in ("METADATA", "entry_points.txt"))
    }


@pytest.mark.skipif(UV is None, reason="uv is not installed; `make test` installs it")
def test_a_wheel_and_a_git_url_install_the_same_files_and_they_work(tmp_path):
    source, venv, study = tmp_path / "source", tmp_path / "venv", tmp_path / "study"
    source.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.run"))
        else:
            shutil.copy(ROOT / name, source)
    for step in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *step, cwd=source)
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, source)
    site = install(next(tmp_path.glob("*.whl")), venv)
    assert files_in(site) == files_in(install(f"git+{source.as_uri()}", tmp_path / "from_git"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def modules(*folders):
        return {path.relative_to(root) for root, name in folders for path in (root / name).rglob("*.py")}

    written = modules((source, "specdsl"), (source / "runtime", ""), (source / "environments", ""))
    assert all((site / module).exists() for module in written), "a package is missing from pyproject.toml"
    for own in ("environments", "runtime"):
        (study / own).mkdir(parents=True)
        (study / own / "__init__.py").write_text("raise ImportError('the wrong package')")
    run(venv / "bin" / "specdsl", "init", cwd=study)
    assert "supported" in run(venv / "bin" / "specdsl", "execute", "quickstart.prereg", cwd=study)
    run(venv / "bin" / "specdsl", "export", "quickstart.prereg", "--out", tmp_path / "sent.tgz", cwd=study)
    assert "archive" in run(venv / "bin" / "specdsl", "verify", "sent.tgz", cwd=tmp_path)
