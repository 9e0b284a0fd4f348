"""The demo's training code computes the model that it exports."""

import torch

from tests.support.oracle import Oracle, median_error
from tests.support.random_checkpoint import random_prompt, random_tokenizer
from tests.support.random_weights import random_tensor
from tools.demo.export import export
from tools.demo.model import Mode, Pass
from tools.demo.optimiser import Optimiser
from tools.demo.training import PHASES, step
from tools.demo.weights import SHAPE, Weights

CPU = torch.device("cpu")


@torch.no_grad()
def test_transformers_gives_the_training_logprobs_on_the_export(tmp_path):
    weights = Weights(CPU)
    for stack in weights.stacks:
        stack.values.copy_(torch.stack([random_tensor(entry, 0, CPU) for entry in stack.entries]))
    export(tmp_path, weights, random_tokenizer(SHAPE.vocabulary))
    prompt = random_prompt(SHAPE, 3 * SHAPE.index_topk + 1)

    forward = Pass(SHAPE, weights.by_name(rounded=True), Mode())
    tokens = torch.tensor(prompt)
    logprobs = forward.logprobs(forward.trunk(tokens[None, :-1]))[0].gather(1, tokens[1:, None])
    assert median_error(logprobs[:, 0].tolist(), Oracle(tmp_path).token_logprobs(prompt)) < 1e-4


def test_steps_lower_the_loss_and_reach_every_tensor():
    torch.manual_seed(0)
    weights = Weights(CPU)
    before = {name: tensor.clone() for name, tensor in weights.by_name(rounded=False).items()}
    optimiser = Optimiser(weights, CPU)
    optimiser.scale_rates(1.0)
    rows = torch.tensor([random_prompt(SHAPE, SHAPE.index_topk + 33)])

    first, second = (step(weights, optimiser, phase, rows) for phase in PHASES)
    assert second < first - 0.5
    after = weights.by_name(rounded=False)
    assert [name for name in before if torch.equal(before[name], after[name])] == []
