"""However the indexer's work is divided among ranks, a reply keeps its bits."""

import re
from dataclasses import replace

import pytest

from tests.support.completions import generate, metrics
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server
from tools.checkpoint.shape import DSA_DENSE

SHAPE = replace(SHAPES["small"], layers=(DSA_DENSE,), dsa_heads=4, hidden=128, dense_width=128)
# Every length modulo 4. A page's pools go to one rank, so with the short prompts some ranks have
# none, and one reply crosses into a second page. A last chunk of one row leaves ranks without rows.
LENGTHS = [66, 201, 252, 775]
CHUNK = 200
SPLITS = {
    "none": {"rows": "never", "pools": "never"},
    "rows": {"rows": 0, "pools": "never"},
    "pools": {"rows": "never", "pools": 0},
    "both": {"rows": 0, "pools": 0},
}


@pytest.fixture(scope="module")
def serve(install, device, tmp_path_factory):
    folder = write_random_checkpoint(tmp_path_factory.mktemp("splits"), SHAPE, "bf16")
    return lambda **flags: Server(
        install, model=folder, device=device, context=4096, chunk=CHUNK, **flags
    )


def replies(server):
    return [generate(server, random_prompt(SHAPE, length, seed=length), 8) for length in LENGTHS]


@pytest.fixture(scope="module")
def expected(serve):
    with serve() as server:
        return replies(server)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_a_split_changes_nothing(serve, expected, ranks, split):
    start = SPLITS[split]
    with serve(tp=ranks, split_rows_from=start["rows"], split_pools_from=start["pools"]) as server:
        assert replies(server) == expected
        steps = metrics(server)
    for part, position in start.items():
        ran = steps[f'index_steps_total{{split="{part}"}}'] > 0
        assert ran == (ranks > 1 and position != "never")


def test_thresholds_are_measured_unless_they_are_given(serve, expected):
    with serve(tp=2, split_pools_from=300) as server:
        assert replies(server) == expected
        found = re.search(
            r"rows are (never split|split from position (\d+)) \(measured", server.log
        )
        assert found[2] is None or SHAPE.index_topk < int(found[2]) < 4096
        assert "pools are split from position 300 (as given)" in server.log
        assert 0 < metrics(server)['index_steps_total{split="pools"}'] < 8
