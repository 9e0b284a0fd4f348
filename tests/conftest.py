"""Fixtures for the whole-system tests, which run the packaged programs as a user would."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.serial"]

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def has_gpu() -> bool:
    if shutil.which("nvidia-smi") is None:
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listing.stdout.startswith("GPU ")


@pytest.fixture(scope="session")
def install(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A packaged install: $LOCKSTEP_TEST_INSTALL, else one made from this checkout."""
    if given := os.environ.get("LOCKSTEP_TEST_INSTALL"):
        return Path(given).resolve()
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([ROOT / "deploy/package", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def seeing_checkpoint(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A random checkpoint with a vision tower."""
    from tests.support.images import write_seeing_checkpoint  # Most tests need no torch.

    return write_seeing_checkpoint(tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    if request.param == "cuda" and not has_gpu():
        pytest.skip("no GPU")
    return request.param
