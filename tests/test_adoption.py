"""A new coordinator finds the conversations that its workers still hold."""

import contextlib
import os
import signal

from tests.support.completions import metrics
from tests.support.conversations import answer, cached_of, history_after, random_tokens
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import Server

FLAGS = {"context": 1024, "parallel": 3, "expert_form": "streamed", "wait": False}
PROMPTS, MORE = [random_tokens(0, 270), random_tokens(1, 70)], [7, 8, 9]


@contextlib.contextmanager
def first_life(install, device, tp, ending):
    """Yields a way to start the next coordinator, the workers, a way to start another worker, and
    the conversations, once the first coordinator has ended."""
    with contextlib.ExitStack() as stack:
        with Server(install, listen="tcp://127.0.0.1:0", tp=tp, **FLAGS) as server:
            endpoint = control_endpoint(server)

            def start_worker():
                return stack.enter_context(remote_worker(install, endpoint, device=device))

            workers = [start_worker() for _ in range(tp)]
            server.wait_until_healthy()
            answer(server, random_tokens(2, 70), cache_prompt=False)
            histories = [history_after(server, prompt) for prompt in PROMPTS]
            if ending == signal.SIGKILL:
                answer(server, [5])  # Later steps show that the last reply has been labelled.
            os.kill(server.process.pid, ending)
            server.process.wait()

        def next_coordinator(**flags):
            return Server(install, listen=endpoint, **{"tp": tp} | FLAGS | flags)

        yield next_coordinator, workers, start_worker, histories


def test_conversations_outlive_a_killed_coordinator_and_a_worker(install, device):
    with first_life(install, device, 2, signal.SIGKILL) as life:
        next_coordinator, workers, start_worker, histories = life
        with next_coordinator() as server:
            server.wait_for_log("adopted 4 cached prefixes")
            assert cached_of(server, histories[0] + MORE) == len(histories[0]) - 1
        workers[0].kill()
        start_worker()
        with next_coordinator() as server:
            server.wait_until_healthy()
            assert cached_of(server, histories[1] + MORE) == len(histories[1]) - 1
            assert metrics(server)["recoveries_total"] == 0


def test_a_single_rank_is_adopted_but_not_at_another_precision(install):
    with first_life(install, "cpu", 1, signal.SIGTERM) as (next_coordinator, _, _, histories):
        with next_coordinator() as server:
            server.wait_until_healthy()
            assert cached_of(server, histories[1] + MORE) == len(histories[1]) - 1
        with next_coordinator(dense="fp8") as server:
            server.wait_until_healthy()
            assert answer(server, histories[1] + MORE)[1] == 0


def test_with_default_flags_the_pool_stays_as_it_is_whatever_memory_is_free(install):
    """A CPU worker's untouched pages count as both held and free, so a fresh plan would differ."""
    listen, sizes = "tcp://127.0.0.1:0", []
    with contextlib.ExitStack() as stack:
        for life in range(3):
            with Server(install, wait=False, listen=listen, parallel=64) as server:
                if life == 0:
                    listen = control_endpoint(server)
                    stack.enter_context(remote_worker(install, listen))
                server.wait_until_healthy()
                sizes.append(metrics(server)["cache_pages"])
                if life > 0:  # The first life leaves an empty pool.
                    assert answer(server, PROMPTS[1])[1] == (life - 1) * (len(PROMPTS[1]) - 1)
    assert len(set(sizes)) == 1
