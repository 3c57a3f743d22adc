"""Adam, with Muon for the inner convolutions.

Muon orthogonalises each layer's momentum, and small networks need far fewer steps with it. It is
written out because torch's takes only matrices, and works in bfloat16, which most CPUs emulate.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .processes import sharing_gradients

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAM_STEP_SIZE = 0.3  # a Muon update is given this root mean square, so that one rate suits both


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimizer:
    def __init__(
        self, parameters: Iterable[nn.Parameter], muon: bool, weight_decay: float, momentum: float
    ) -> None:
        self._parameters = list(parameters)
        self._shared = sharing_gradients(self._parameters)
        self._weight_decay = weight_decay
        self._momentum = momentum

        def is_inner(weight: Tensor) -> bool:
            return muon and weight.ndim == 4 and min(weight.shape[:2]) >= 16

        self._velocities = {p: torch.zeros_like(p) for p in self._parameters if is_inner(p)}
        rest = [p for p in self._parameters if not is_inner(p)]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0},
        ]
        self._adam = torch.optim.AdamW(groups, betas=(momentum, 0.99))

    def step(self, loss: Tensor, rate: float) -> None:
        """One update of these parameters alone, at that learning rate."""
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(self._shared(loss), inputs=self._parameters)
        self._update(rate)

    def step_with(self, other: "Optimizer", loss: Tensor, rate: float, others_rate: float) -> None:
        """One update of these parameters and of the other's, from one backward pass."""
        both = self._parameters + other._parameters
        for parameter in both:
            parameter.grad = None
        torch.autograd.backward(other._shared(self._shared(loss)), inputs=both)
        self._update(rate)
        other._update(others_rate)

    def _update(self, rate: float) -> None:
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        with torch.no_grad():
            for weight, velocity in self._velocities.items():
                if weight.grad is not None:
                    velocity.lerp_(weight.grad, 1 - self._momentum)
                    update = _orthogonalise(weight.grad.lerp(velocity, self._momentum).flatten(1))
                    size = rate * _ADAM_STEP_SIZE * math.sqrt(max(update.shape))
                    weight.mul_(1 - rate * self._weight_decay)
                    weight.sub_(update.reshape(weight.shape), alpha=size)

    def state(self) -> dict[str, Tensor]:
        """Tensors, stored by their parameters' order, which is thus part of a run's format."""
        state = {f"velocity.{n}": each for n, each in enumerate(self._velocities.values())}
        for number, entries in self._adam.state_dict()["state"].items():
            state |= {f"adam.{number}.{name}": value for name, value in entries.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for number, velocity in enumerate(self._velocities.values()):
            velocity.copy_(state[f"velocity.{number}"])
        adam = self._adam.state_dict()
        for key, value in state.items():
            if key.startswith("adam."):
                _, index, name = key.split(".")
                adam["state"].setdefault(int(index), {})[name] = value
        self._adam.load_state_dict(adam)
