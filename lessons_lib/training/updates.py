"""The pieces of an update that several recipes use. Equation numbers are those of Macfarlane et al. (2022)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lessons_lib.graphnet.encoders import Encoder
from lessons_lib.graphnet.policy import masked
from lessons_lib.rl.ppo import UpdateSettings
from lessons_lib.training.collection import Experience
from lessons_lib.training.learner import LearnerSettings


@dataclass(frozen=True)
class ClippedSettings(LearnerSettings):
    """The settings of a learner that updates by PPO."""

    clip_range: float = 0.2
    entropy_weight: float = 0.01
    parts: int = 1  # of a minibatch, which are evaluated one at a time

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ppo()

    def ppo(self) -> UpdateSettings:
        weights = self.value_loss_weight, self.entropy_weight
        sizes = self.epochs, self.minibatches
        return UpdateSettings(*sizes, self.clip_range, *weights, self.max_grad_norm, parts=self.parts)


def imitation_loss(target_policy: Tensor, logits: Tensor) -> Tensor:
    """The mean of KL(target ‖ softmax(logits)), with no gradient into the target (eq. 35). Shapes [N, A]."""
    return functional.kl_div(logits.log_softmax(1), target_policy.detach(), reduction="batchmean")


def log_probs_and_entropy(logits: Tensor, actions: np.ndarray) -> tuple[Tensor, Tensor]:
    log_policy = logits.log_softmax(1)
    return log_policy.gather(1, torch.from_numpy(actions[:, None]))[:, 0], -(log_policy.exp() * log_policy).sum(1)


def old_log_probs(batch: Experience) -> np.ndarray:
    return np.log(batch.policy[np.arange(len(batch.actions)), batch.actions]).astype(np.float32)


def encode(encoder: Encoder, batch: Experience, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """Masked logits, and values in units of the value scale."""
    logits, values, _ = encoder(torch.from_numpy(batch.observations[rows]))
    return masked(logits, batch.legal[rows]), values / encoder.value_scale
