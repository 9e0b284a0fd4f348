"""The prefix cache on disk saves prefill across restarts, and never changes a reply."""

import contextlib
import os
import random
import shutil
import signal
import stat
import subprocess

import pytest

from tests.support.completions import metrics
from tests.support.conversations import (
    NEW_TOKENS,
    answer,
    await_writes,
    cached_of,
    history_after,
    random_tokens,
)
from tests.support.page_cache import cached_bytes, can_evict
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import START_SECONDS, Server, clean_environment, session_pids, wait_until

FLAGS = {"context": 1024, "parallel": 2, "split_rows_from": "never", "split_pools_from": "never"}
CPU = {"device": "cpu", **FLAGS}
PROMPT, MORE = random_tokens(0, 280), [7, 8, 9]
DAMAGED = 'disk_cache_rejected_total{cause="damaged"}'
FOREIGN = 'disk_cache_rejected_total{cause="foreign"}'
KILLS = int(os.environ.get("LOCKSTEP_TEST_KILLS", "3"))
HEADER_BYTES = 4096


def files_of(folder, suffix=""):
    return sorted((folder / "prefixes").glob("*" + suffix))


def bytes_of(folder):
    return sum(path.stat().st_size for path in files_of(folder))


def run_cache(install, *words):
    command = [install / "bin/lockstep", "cache", *words]
    return subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=START_SECONDS
    )


@pytest.fixture(scope="module")
def written(install, tmp_path_factory):
    """A folder whose one entry is that of PROMPT, and the reply to PROMPT + MORE."""
    folder = tmp_path_factory.mktemp("written")
    with Server(install, cache_dir=folder, **CPU) as server:
        answer(server, PROMPT, max_tokens=1)
        expected, _ = answer(server, PROMPT + MORE, cache_prompt=False)
    assert len(files_of(folder, ".entry")) == 1
    return folder, expected


def test_a_conversation_of_two_ranks_goes_on_at_three(install, device, tmp_path):
    flags = {"device": device, "cache_dir": tmp_path / "new" / "cache", **FLAGS}
    with Server(install, tp=2, **flags) as server:
        history = history_after(server, PROMPT)
    with Server(install, tp=3, **flags) as server:
        assert cached_of(server, history + MORE) == len(history) - 1
        assert metrics(server)["disk_cache_tokens_total"] == len(history) - 1
        # A next turn that leaves out the reply finds the prompt's end.
        assert cached_of(server, PROMPT + MORE) >= len(PROMPT) - 1


def test_files_are_private_and_pass_the_page_cache_by(written):
    folder, _ = written
    assert stat.S_IMODE((folder / "prefixes").stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in files_of(folder)} == {0o600}
    assert cached_bytes(files_of(folder)) == 0 or not can_evict(files_of(folder))


def test_pages_are_written_once_and_a_running_cache_can_be_listed_and_cleared(install, tmp_path):
    with Server(install, cache_dir=tmp_path, recovery_interval=64, **CPU) as server:
        answer(server, PROMPT, cache_prompt=False)
        assert await_writes(server)["disk_cache_written_bytes_total"] == 0
        assert not files_of(tmp_path)

        history = history_after(server, PROMPT)
        await_writes(server)
        first = {path: path.stat().st_ino for path in files_of(tmp_path)}
        history_after(server, history + MORE)
        counts = await_writes(server)
        assert first.items() <= {path: path.stat().st_ino for path in files_of(tmp_path)}.items()
        assert counts["disk_cache_written_bytes_total"] == bytes_of(tmp_path)
        assert counts["disk_cache_bytes"] == bytes_of(tmp_path)
        assert len(pieces_with(tmp_path, PROMPT[:256])) == 1

        *rows, total = run_cache(install, "list", "--cache-dir", tmp_path).stdout.splitlines()[1:]
        ends = [len(PROMPT), len(history) - 1, len(history + MORE)]
        ends.append(ends[-1] + NEW_TOKENS - 1)
        assert sorted(int(row.split()[2]) for row in rows) == ends
        assert total.startswith("4 entries in ")

        (tmp_path / "notes").write_text("mine")
        assert run_cache(install, "clear", "--cache-dir", tmp_path).returncode == 0
        # The worker may already have made its folder again.
        assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes"]
        answer(server, history + [5] * 20, max_tokens=1)
        assert await_writes(server)["disk_cache_entries"] == 1
        assert len(pieces_with(tmp_path, PROMPT[:256])) == 1

    refusal = run_cache(install, "list", "--cache-dir", tmp_path / "absent")
    assert refusal.returncode == 1 and "absent: No such file" in refusal.stderr


def test_what_a_campaign_left_is_listed_and_cleared_too(install, written, tmp_path):
    shutil.copytree(written[0], tmp_path / "chaos")
    alone = run_cache(install, "list", "--cache-dir", tmp_path / "chaos").stdout
    assert "last used" in alone and "chaos" not in alone
    assert run_cache(install, "list", "--cache-dir", tmp_path).stdout.endswith(f"chaos:\n{alone}")
    assert run_cache(install, "clear", "--cache-dir", tmp_path).returncode == 0
    assert not list((tmp_path / "chaos").iterdir())


def pieces_with(folder, tokens):
    wanted = b"".join(token.to_bytes(4, "little") for token in tokens)
    pieces = files_of(folder, ".piece")
    return [path for path in pieces if path.read_bytes()[HEADER_BYTES:].startswith(wanted)]


def find_file(folder, kind):
    pages = pieces_with(folder, PROMPT[:256]) + pieces_with(folder, PROMPT[256:])
    state = [path for path in files_of(folder, ".piece") if path not in pages]
    found = {"entry": files_of(folder, ".entry"), "page": pages, "last page": pages[1:]}
    return (found | {"state": state})[kind][0]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 2
    path.write_bytes(data)


DAMAGES = {
    "flipped": lambda path: flip(path, HEADER_BYTES + 30),
    "flipped late": lambda path: flip(path, path.stat().st_size // 2),
    "torn": lambda path: os.truncate(path, path.stat().st_size - HEADER_BYTES),
    "missing": lambda path: path.unlink(),
    "swapped": lambda path: shutil.copy(find_file(path.parents[1], "last page"), path),
    "of another format": lambda path: flip(path, 8),
}


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("entry", "flipped"),
        ("entry", "torn"),
        ("entry", "of another format"),
        ("page", "swapped"),
        ("page", "missing"),
        ("last page", "flipped late"),
        ("state", "flipped late"),
        ("state", "torn"),
    ],
)
def test_a_damaged_entry_is_counted_and_read_again(install, written, tmp_path, kind, damage):
    folder, expected = shutil.copytree(written[0], tmp_path / "cache"), written[1]
    DAMAGES[damage](find_file(folder, kind))
    with Server(install, cache_dir=folder, **CPU) as server:
        assert answer(server, PROMPT + MORE) == (expected, 0)
        counts = await_writes(server)
        assert counts[FOREIGN if damage == "of another format" else DAMAGED] == 1
        assert counts["disk_cache_entries"] == 2
        assert counts["disk_cache_bytes"] == bytes_of(folder)


@pytest.mark.parametrize("change", ["dense", "kv_cache", "activations", "weights"])
def test_a_foreign_entry_is_counted_and_not_used(install, written, tmp_path, change):
    folder = shutil.copytree(written[0], tmp_path / "cache")
    flags = {change: "8bit" if change == "activations" else "fp8"}
    if change == "weights":
        flags = {"model": shutil.copytree(install / "share/lockstep/demo", tmp_path / "model")}
        flip(flags["model"] / "model.safetensors", -2)
    with Server(install, cache_dir=folder, **flags, **CPU) as server:
        assert answer(server, PROMPT + MORE)[1] == 0
        assert metrics(server)[FOREIGN] == 1


def test_the_bound_holds_and_the_latest_conversation_stays(install, written, tmp_path):
    limit = 2.5 * bytes_of(written[0])
    flags = {"cache_dir": tmp_path, "cache_disk": limit / 2**30, **CPU}
    prompts = [random_tokens(seed, 100) for seed in range(1, 7)]
    with Server(install, **flags) as server:
        for prompt in prompts:
            answer(server, prompt, max_tokens=1)
            await_writes(server)
            assert 0 < bytes_of(tmp_path) <= limit
    with Server(install, **flags) as server:
        assert cached_of(server, prompts[-1] + MORE) >= 99
        assert answer(server, prompts[0] + MORE)[1] == 0


@contextlib.contextmanager
def remote_group(install, folders, under=()):
    flags = {"listen": "tcp://127.0.0.1:0", "tp": len(folders), **CPU}
    with contextlib.ExitStack() as stack, Server(install, wait=False, **flags) as server:
        endpoint = control_endpoint(server)
        workers = [
            stack.enter_context(remote_worker(install, endpoint, under=under, cache_dir=folder))
            for folder in folders
        ]
        server.wait_until_healthy()
        yield server, workers


def test_one_sound_disk_serves_the_group_and_each_is_flushed(install, written, tmp_path):
    folders = [tmp_path / "damaged", tmp_path / "empty", tmp_path / "sound"]
    flip(find_file(shutil.copytree(written[0], folders[0]), "state"), HEADER_BYTES)
    shutil.copytree(written[0], folders[2])
    with remote_group(install, [*folders, None]) as (server, workers):
        assert answer(server, PROMPT + MORE) == (written[1], len(PROMPT) - 1)
        assert metrics(server)[DAMAGED] == 1
        for worker in workers[:3]:
            worker.terminate()
        assert [worker.wait(START_SECONDS) for worker in workers[:3]] == [-signal.SIGTERM] * 3
    assert [len(files_of(folder, ".entry")) for folder in folders] == [3, 3, 3]


def test_a_disk_that_takes_no_writes_costs_only_hits(install, written, tmp_path):
    (tmp_path / "file").touch()
    folders = [tmp_path / "full", tmp_path / "file"]
    with remote_group(install, folders, under=["prlimit", "--fsize=10000"]) as (server, _):
        assert answer(server, PROMPT + MORE) == (written[1], 0)
        counts = await_writes(server)
        assert counts["disk_cache_failed_writes_total"] == 2 and counts["disk_cache_disks"] == 1
        assert counts["recoveries_total"] == 0 and not files_of(folders[0])


def kill_while_writing(server, folder, prompt, chance):
    """Kills every process once a drawn number of files has been begun. Says if one was cut off."""
    await_writes(server)
    pids, wanted = [*server.worker_pids, server.process.pid], chance.randint(1, 3)
    old = {path.stem for path in files_of(folder)}
    connection = server.connect()
    connection.request("POST", "/v1/completions", f'{{"prompt": {prompt}, "max_tokens": 1}}')
    while server.process.poll() is None:
        new = [path for path in (folder / "prefixes").iterdir() if path.stem not in old]
        if len(new) >= wanted or any(path.suffix == ".entry" for path in new):
            break
        os.sched_yield()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    server.process.wait()
    assert wait_until(lambda: not session_pids(server.process.pid), START_SECONDS)
    connection.close()
    entries = [path for path in files_of(folder, ".entry") if path.stem not in old]
    return not entries


def test_kills_in_the_middle_of_writing_change_no_reply(install, tmp_path):
    """LOCKSTEP_TEST_KILLS sets their number. A kill that comes too late does not count."""
    chance, prompt = random.Random(0), None
    kills = starts = 0
    while True:
        assert starts < 20 * KILLS
        starts += 1
        with Server(
            install, cache_dir=tmp_path, cache_disk=0.05, tp=1 + starts % 2, **CPU
        ) as server:
            if prompt:
                cached_of(server, prompt + MORE)
            assert await_writes(server)[DAMAGED] == 0 and not files_of(tmp_path, ".part")
            if kills == KILLS:
                break
            # Some prompts share a whole page with earlier ones.
            prompt = PROMPT[: 30 if starts % 8 else 260] + random_tokens(starts, 40)
            kills += kill_while_writing(server, tmp_path, prompt, chance)
    print(f"{kills} of {starts - 1} kills cut an entry off")
