"""How each kind of agent learns from a batch. Equation numbers are those of Macfarlane et al. (2022)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lessons_lib.graphnet.encoders import Encoder
from lessons_lib.graphnet.forest import Forest
from lessons_lib.graphnet.policy import GraphPolicy, masked
from lessons_lib.rl.optimizer import Adam
from lessons_lib.rl.ppo import Evaluation, clipped_objective, normalised, ppo_update
from lessons_lib.training.collection import Experience
from lessons_lib.training.settings import Settings


def imitation_loss(target_policy: Tensor, logits: Tensor) -> Tensor:
    """The mean of KL(target ‖ softmax(logits)), with no gradient into the target (eq. 35). Shapes [N, A]."""
    return functional.kl_div(logits.log_softmax(1), target_policy.detach(), reduction="batchmean")


def _log_probs_and_entropy(logits: Tensor, actions: np.ndarray) -> tuple[Tensor, Tensor]:
    log_policy = logits.log_softmax(1)
    return log_policy.gather(1, torch.from_numpy(actions[:, None]))[:, 0], -(log_policy.exp() * log_policy).sum(1)


def _old_log_probs(batch: Experience) -> np.ndarray:
    return np.log(batch.policy[np.arange(len(batch.actions)), batch.actions]).astype(np.float32)


def _encode(encoder: Encoder, batch: Experience, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """Masked logits, and values in units of the value scale."""
    logits, values, _ = encoder(torch.from_numpy(batch.observations[rows]))
    return masked(logits, batch.legal[rows]), values / encoder.value_scale


def update_model_free(
    encoder: Encoder, optimizer: Adam, batch: Experience, settings: Settings, rng: np.random.Generator
) -> dict[str, float]:
    """PPO on states."""

    def evaluate(rows: np.ndarray) -> Evaluation:
        logits, values = _encode(encoder, batch, rows)
        return Evaluation(*_log_probs_and_entropy(logits, batch.actions[rows]), values)

    targets = batch.value_targets / encoder.value_scale
    old = _old_log_probs(batch)
    return ppo_update(evaluate, optimizer, old, batch.advantages, targets, settings.update(), rng)._asdict()


def expansion_loss(policy: GraphPolicy, forest: Forest) -> Tensor | float:
    """Cross-entropy of the expansion head's forecast of which lines changed the agent's mind.

    A tree's first line is left out, as there was nothing yet to compare it with.
    """
    nodes = np.setdiff1d(np.flatnonzero(forest.line_length), forest.roots + 1, assume_unique=True)
    if len(nodes) == 0:
        return 0.0
    changed = torch.from_numpy(forest.changed_mind[nodes]).float()
    return functional.binary_cross_entropy_with_logits(policy.change_of_mind_logits(forest, nodes), changed)


def update_gnn(
    policy: GraphPolicy, optimizer: Adam, batch: Experience, settings: Settings, rng: np.random.Generator
) -> dict[str, float]:
    """PPO on trees (eq. 26-32), with the further losses that the settings ask for."""
    scale, old = policy.encoder.value_scale, _old_log_probs(batch)
    targets = (batch.value_targets / scale).astype(np.float32)
    advantages = normalised(batch.advantages).astype(np.float32)

    def evaluate(rows: np.ndarray) -> Evaluation:
        assert batch.forest is not None
        forest, actions = batch.forest.take(rows), batch.actions[rows]
        readout = policy(forest)
        loss: Tensor | float = 0.0
        if policy.backed_up_values:
            state_error = functional.mse_loss(readout.state_values / scale, torch.from_numpy(targets[rows]))
            loss = loss + settings.value_weight * state_error
        if settings.distillation_weight:
            searched = torch.from_numpy(batch.policy[rows]).float()
            loss = loss + settings.distillation_weight * imitation_loss(searched, readout.model_free_logits)
        if settings.dropout:
            logits = readout.model_free_logits
            if settings.dropout < 1:
                logits = policy(forest.without_messages(rng.random(len(forest.up)) < settings.dropout)).logits
            before, advantage = torch.from_numpy(old[rows]), torch.from_numpy(advantages[rows])
            dropped, _ = _log_probs_and_entropy(logits, actions)
            loss = loss - clipped_objective(dropped, before, advantage, settings.clip_range)
        if settings.expansion_weight:
            loss = loss + settings.expansion_weight * expansion_loss(policy, forest)
        return Evaluation(*_log_probs_and_entropy(readout.logits, actions), readout.values / scale, loss)

    return ppo_update(evaluate, optimizer, old, advantages, targets, settings.update(), rng)._asdict()


def update_alphazero(
    encoder: Encoder, optimizer: Adam, batch: Experience, settings: Settings, rng: np.random.Generator
) -> dict[str, float]:
    """Fit the value to the returns (eq. 34) and the model-free policy to the search's (eq. 35)."""
    searched = torch.from_numpy(batch.policy).float()
    targets = torch.from_numpy(batch.value_targets / encoder.value_scale).float()
    losses = []
    for _ in range(settings.epochs):
        for rows in np.array_split(rng.permutation(len(targets)), min(settings.minibatches, len(targets))):
            logits, values = _encode(encoder, batch, rows)
            policy_loss, value_loss = imitation_loss(searched[rows], logits), functional.mse_loss(values, targets[rows])
            optimizer.minimise(policy_loss + settings.value_weight * value_loss, settings.max_grad_norm)
            losses.append((policy_loss.item(), value_loss.item()))
    return dict(zip(("policy_loss", "value_loss"), np.mean(losses, axis=0).tolist(), strict=True))
