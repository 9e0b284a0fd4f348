"""`--model` takes a folder, or a name that is already in the Hugging Face cache."""

import os
import subprocess

import pytest

from tests.support.completions import generate
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server, clean_environment

NAME = "some-owner/GLM-5.3.x"
COMMIT, OTHER = "a1" * 20, "b2" * 20
PLACES = {
    "HF_HUB_CACHE": ".",
    "HUGGINGFACE_HUB_CACHE": ".",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
    "HOME": ".cache/huggingface/hub",
}
UNSET = dict.fromkeys(PLACES, "")


def fill_cache(install, cache):
    """The demo as the hub's tools would leave it, and another snapshot that is empty."""
    repository = cache / f"models--{NAME.replace('/', '--')}"
    for folder in ("blobs", "refs", f"snapshots/{COMMIT}", f"snapshots/{OTHER}"):
        (repository / folder).mkdir(parents=True)
    for number, file in enumerate((install / "share/lockstep/demo").iterdir()):
        (repository / "blobs" / str(number)).symlink_to(file)
        (repository / "snapshots" / COMMIT / file.name).symlink_to(f"../../blobs/{number}")
    (repository / "refs/main").write_text(COMMIT)
    return repository


def plan(install, model, cwd=None, **env):
    return subprocess.run(
        [install / "bin/lockstep", "plan", "--device", "cpu", "--context", "256", "--model", model],
        env=clean_environment(**UNSET | {name: str(value) for name, value in env.items()}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


def test_coordinator_and_worker_each_look_in_their_own_cache(install, tmp_path):
    fill_cache(install, tmp_path / "here")
    fill_cache(install, tmp_path / "there/hub")
    flags = {"model": NAME, "context": 256, "chunk": 16, "listen": "tcp://127.0.0.1:0"}
    there = ["env", "HF_HUB_CACHE=", "HUGGINGFACE_HUB_CACHE=", f"HF_HOME={tmp_path}/there"]
    with (
        Server(install, wait=False, env={"HF_HUB_CACHE": f"{tmp_path}/here"}, **flags) as server,
        remote_worker(install, control_endpoint(server), model=NAME, under=there),
    ):
        server.wait_until_healthy()
        assert server.get("/v1/models").json()["data"][0]["id"] == NAME
        generate(server, [1, 2, 3], 2)


@pytest.mark.parametrize("variable", PLACES)
def test_each_variable_wins_over_the_later_ones(install, tmp_path, variable):
    fill_cache(install, tmp_path / PLACES[variable])
    later = list(PLACES)[list(PLACES).index(variable) + 1 :]
    found = plan(install, NAME, **{variable: tmp_path}, **dict.fromkeys(later, os.devnull))
    assert found.returncode == 0, found.stderr


def test_revisions(install, tmp_path):
    repository = fill_cache(install, tmp_path)

    def complaint(model):
        outcome = plan(install, model, HF_HUB_CACHE=tmp_path)
        assert outcome.returncode == (1 if outcome.stderr else 0)
        return outcome.stderr

    assert f"snapshots/{OTHER}" in complaint(f"{NAME}@{OTHER}")
    assert "download that revision" in complaint(f"{NAME}@absent")
    (repository / "refs/main").rename(repository / "refs/4bpw")
    assert complaint(f"{NAME}@4bpw") == complaint(f"{NAME}@{COMMIT}") == ""
    assert "2 snapshots and no refs/main" in complaint(NAME)
    (repository / "snapshots" / OTHER).rmdir()
    assert complaint(NAME) == ""


def test_what_is_neither_is_named_and_a_folder_comes_first(install, tmp_path):
    fill_cache(install, tmp_path)
    absent = plan(install, "owner/absent", HF_HUB_CACHE=tmp_path).stderr
    assert f"neither a folder nor a model in the Hugging Face cache at {tmp_path}" in absent
    assert "hf download owner/absent" in absent
    for model in ("/absent", "a/b/c", f"{NAME}@../..", install / "bin/lockstep", "x" * 5000):
        refused = plan(install, model, HF_HUB_CACHE=tmp_path)
        assert refused.returncode == 1
        assert "--model names a checkpoint's folder" in refused.stderr
    (tmp_path / NAME).mkdir(parents=True)
    assert str(tmp_path / NAME) in plan(install, NAME, cwd=tmp_path, HF_HUB_CACHE=tmp_path).stderr
