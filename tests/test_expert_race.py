"""The coordinator races the expert forms on scripted GPUs, and remembers the prices."""

from functools import partial

from tests.support.scripted import result, scripted_group

STREAMED, TILED = 1, 2


def timed(tiled_wins_from, plan):
    rows = len(plan["tokens"])
    tiled = 0.9 if rows >= tiled_wins_from else 1.1
    reply = result(plan)
    reply["result"]["elapsed_us"] = int(50_000 * (tiled if plan["expert_form"] == TILED else 1))
    return reply


def launch(install, cache, **flags):
    """The log, the number of steps before the first request, and the forms of some widths."""
    scripts = partial(timed, 1), partial(timed, 8)
    env = {"XDG_CACHE_HOME": str(cache)}
    with scripted_group(install, *scripts, gpus=True, env=env, **flags) as (server, workers):
        heats = len(workers[0].plans)
        for rows in (6, 7, 32):
            server.post_ok("/v1/completions", {"prompt": [rows] * rows, "max_tokens": 1})
        forms = [[plan["expert_form"] for plan in worker.plans[heats:]] for worker in workers]
        assert forms[0] == forms[1]
        return server.log, heats, forms[0]


def test_the_slowest_rank_decides_and_the_race_is_remembered(install, tmp_path):
    log, heats, forms = launch(install, tmp_path)
    assert "6 streamed (+10.0%), 8 tiled (-10.0%)" in log
    assert heats > 0
    assert forms == [STREAMED, TILED, TILED]
    assert launch(install, tmp_path)[1:] == (0, forms)

    (record,) = (tmp_path / "lockstep").iterdir()
    record.write_bytes(b"\1" + record.read_bytes()[1:])
    assert launch(install, tmp_path)[1:] == (heats, forms)


def test_a_named_form_skips_the_race(install, tmp_path):
    log, heats, forms = launch(install, tmp_path, expert_form="tiled")
    assert "expert form: tiled (as given)" in log
    assert (heats, forms) == (0, [TILED] * 3)
