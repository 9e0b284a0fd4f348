"""Muon for the projections and AdamW for the rest, in a form that a CUDA graph can replay."""

import torch
from torch import Tensor

from tools.demo.weights import Role, Weights

MUON_RATE = 2.5e-3
MUON_MOMENTUM = 0.95
WEIGHT_DECAY = 0.1
# Role: (peak rate, weight decay).
ADAM = {Role.EMBEDDING: (3e-2, 0.0), Role.READOUT: (2e-3, WEIGHT_DECAY), Role.VECTOR: (5e-3, 0.0)}
# Keller Jordan's quintic, which drives singular values to about 1 in five rounds.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimiser:
    """Rates live in device memory, so they can change between replays of one graph."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self._trained = [stack.values for stack in weights.stacks if stack.values.requires_grad]
        self._projections = weights.with_role(Role.PROJECTION)
        self._momenta = [torch.zeros_like(values) for values in self._projections]
        self._peak_rates = torch.tensor([MUON_RATE, *(r for r, _ in ADAM.values())], device=device)
        self._rates = torch.zeros_like(self._peak_rates)
        groups = [
            {"params": weights.with_role(role), "lr": rate, "weight_decay": ADAM[role][1]}
            for role, rate in zip(ADAM, self._rates[1:], strict=True)
        ]
        capturable = device.type == "cuda"
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True, capturable=capturable)

    def scale_rates(self, fraction_of_peak: float) -> None:
        torch.mul(self._peak_rates, fraction_of_peak, out=self._rates)

    def _muon(self, values: Tensor, momentum: Tensor) -> None:
        assert values.grad is not None
        momentum.lerp_(values.grad, 1 - MUON_MOMENTUM)
        direction = _orthogonalise(values.grad.lerp(momentum, MUON_MOMENTUM))
        like_adam = 0.2 * max(values.shape[1:]) ** 0.5
        values -= self._rates[0] * (like_adam * direction + WEIGHT_DECAY * values)

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._trained)
        for values, gradient in zip(self._trained, gradients, strict=True):
            values.grad = gradient.contiguous()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        with torch.no_grad():
            for values, momentum in zip(self._projections, self._momenta, strict=True):
                self._muon(values, momentum)
        self._adam.step()
