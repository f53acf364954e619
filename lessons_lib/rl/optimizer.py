"""Adam (Kingma and Ba 2015) with gradient clipping, at a fraction of `torch.optim`'s cost per step.

It calls the same fused kernel as `torch.optim.Adam(fused=True)`, without the bookkeeping that dominates a small
network's step, and without importing PyTorch's compiler, which takes seconds.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from lessons_lib.errors import InputError, require_number

_FLUSH_EVERY = 256
_NEGLIGIBLE = 1e-24


class Adam:
    """`Adam(network.parameters(), learning_rate=1e-3)`, or several groups of parameters with one rate each.

    `learning_rates` is a plain list, one entry per group, that may be changed between steps.
    """

    def __init__(
        self,
        *groups: Iterable[Tensor],
        learning_rate: float | Sequence[float],
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        rates = learning_rate if isinstance(learning_rate, Sequence) else [learning_rate] * len(groups)
        self.learning_rates = [require_number("learning_rate", rate, 0) for rate in rates]
        self.betas, self.epsilon = betas, epsilon
        # One slot per parameter: the parameter, its mean gradient, its mean squared gradient, its count of steps.
        self._groups = [[(p, torch.zeros_like(p), torch.zeros_like(p), torch.zeros(())) for p in g] for g in groups]
        self.parameters = [slot[0] for group in self._groups for slot in group]
        if len(set(self.parameters)) < len(self.parameters):
            raise InputError("a parameter was given to the optimizer twice")

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradient of `loss` to those that the next step will use."""
        if not math.isfinite(loss.item()):
            raise FloatingPointError(f"the loss is {loss.item()}")
        loss.backward()

    def minimise(self, loss: Tensor, max_grad_norm: float = math.inf) -> float:
        """Take one step down the gradient of `loss`. See `step`."""
        self.zero_grad()
        self.accumulate(loss)
        return self.step(max_grad_norm)

    @torch.no_grad()
    def step(self, max_grad_norm: float = math.inf) -> float:
        """Update every parameter that has a gradient, and return the gradient's norm before clipping.

        A gradient that is not finite raises `FloatingPointError` and changes nothing.
        """
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        if not gradients:
            return 0.0
        norm = math.hypot(*torch.stack(torch._foreach_norm(gradients)).tolist())
        if not math.isfinite(norm):
            raise FloatingPointError(f"the gradient's norm is {norm}")
        if norm > max_grad_norm:
            torch._foreach_mul_(gradients, max_grad_norm / norm)
        for group, rate in zip(self._groups, self.learning_rates, strict=True):
            if slots := [(*slot, slot[0].grad) for slot in group if slot[0].grad is not None]:
                parameters, means, squares, counts, grads = zip(*slots, strict=True)
                torch._foreach_add_(counts, 1)
                torch._fused_adam_(
                    parameters, grads, means, squares, (), counts,
                    lr=rate, beta1=self.betas[0], beta2=self.betas[1], eps=self.epsilon,
                    weight_decay=0.0, amsgrad=False, maximize=False,
                )  # fmt: skip
        if int(counts[0]) % _FLUSH_EVERY == 0:
            # A dead unit's moments decay into denormal numbers, on which a CPU is many times slower.
            for moment in self.state_dict().values():
                moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        """The live state as plain tensors, ready for safetensors or `share_memory_`."""
        slots = [slot for group in self._groups for slot in group]
        return {
            f"{index}.{name}": tensor
            for index, slot in enumerate(slots)
            for name, tensor in zip(("mean", "square", "count"), slot[1:], strict=True)
        }

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        state = self.state_dict()
        if {name: tensor.shape for name, tensor in saved.items()} != {name: t.shape for name, t in state.items()}:
            raise InputError("the saved optimizer state belongs to a different network")
        for name, tensor in state.items():
            tensor.copy_(saved[name])
