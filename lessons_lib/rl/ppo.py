"""Proximal policy optimisation (Schulman et al. 2017): the objective, the one update, and a Gymnasium agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lessons_lib.errors import require_number, require_whole
from lessons_lib.rl.environments import EnvSource, Monitor, TrainingResult, Watch
from lessons_lib.rl.optimizer import Adam
from lessons_lib.rl.policies import ActorCritic, Evaluation
from lessons_lib.rl.rollouts import Collector, OnPolicySettings, Rollout, lambda_returns, new_network, new_optimizer


def clipped_objective(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """The mean of min(ρA, clip(ρ, 1 - ε, 1 + ε) A), where ρ = π / π_old. Shapes [N]. A loss is its negative."""
    ratios = torch.exp(log_probs - old_log_probs)
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


@dataclass(frozen=True)
class UpdateSettings:
    """How one batch of experience is used."""

    epochs: int = 4  # passes over the batch
    minibatches: int = 4  # gradient steps per pass
    clip_range: float = 0.2
    value_weight: float = 0.5  # of the mean squared value error
    entropy_weight: float = 0.0
    max_grad_norm: float = 0.5  # math.inf for no clipping
    normalise_advantages: bool = True  # to mean 0 and deviation 1, over the whole batch
    parts: int = 1  # a minibatch's gradient is summed over this many, so that each fits in the processor's cache

    def __post_init__(self) -> None:
        require_whole("epochs", self.epochs, 1, 10_000)
        for name in ("minibatches", "parts"):
            require_whole(name, getattr(self, name), 1, 100_000)
        for name in ("clip_range", "value_weight", "entropy_weight"):
            require_number(name, getattr(self, name), 0)
        if self.max_grad_norm != np.inf:
            require_number("max_grad_norm", self.max_grad_norm, 0)


class Diagnostics(NamedTuple):
    """How an update went. All but the first are means over its minibatches."""

    first_ratio_error: float  # the largest |ρ - 1| before any step: near 0 unless acting and training disagree
    approx_kl: float  # of ρ - 1 - log ρ, an unbiased estimate of KL(π_old ‖ π)
    clip_fraction: float  # of samples with |ρ - 1| > ε
    entropy: float
    policy_loss: float
    value_loss: float
    extra_loss: float
    grad_norm: float


def normalised(advantages: np.ndarray) -> np.ndarray:
    """Advantages shifted to mean 0 and scaled to deviation 1."""
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def policy_drift(log_probs: np.ndarray, old_log_probs: np.ndarray, clip_range: float) -> tuple[float, float]:
    """How far a policy has moved: the mean of ρ - 1 - log ρ, and the share of samples with |ρ - 1| > ε. Shapes [N]."""
    log_ratios = log_probs - old_log_probs
    change = np.expm1(log_ratios)
    return float((change - log_ratios).mean()), float((abs(change) > clip_range).mean())


def ppo_update(
    evaluate: Callable[[np.ndarray], Evaluation],
    optimizer: Adam,
    old_log_probs: np.ndarray | Tensor,
    advantages: np.ndarray | Tensor,
    value_targets: np.ndarray | Tensor,
    settings: UpdateSettings,
    rng: np.random.Generator,
) -> Diagnostics:
    """Improve a policy and its critic on one batch of N steps. The arrays are [N].

    `evaluate(indices)` runs the network on those steps, so an observation can be anything: a vector, or a search
    tree. A loss or gradient that is not finite raises `FloatingPointError` before its step is applied.
    """
    if settings.normalise_advantages:
        advantages = normalised(np.asarray(advantages))
    batch = np.array([np.asarray(column) for column in (old_log_probs, advantages, value_targets)], dtype=np.float32)
    size = batch.shape[1]

    def add_gradient(indices: np.ndarray, share: float) -> list[float]:
        """Add that of these steps' loss, times their `share` of the minibatch. Return all diagnostics but the last."""
        old, advantage, target = torch.from_numpy(batch.take(indices, axis=1))
        new = evaluate(indices)
        if not new.log_probs.shape == new.values.shape == old.shape:
            raise ValueError(f"evaluate must return log-probabilities and values of shape [{len(indices)}]")
        policy_loss = -clipped_objective(new.log_probs, old, advantage, settings.clip_range)
        value_loss = torch.nn.functional.mse_loss(new.values, target)
        entropy = new.entropy.mean()
        loss = policy_loss + settings.value_weight * value_loss + new.extra_loss
        if settings.entropy_weight:
            loss = loss - settings.entropy_weight * entropy
        optimizer.accumulate(share * loss)

        pair = new.log_probs.detach().numpy(), old.numpy()
        losses = [torch.as_tensor(term).item() for term in (entropy, policy_loss, value_loss, new.extra_loss)]
        return [abs(np.expm1(pair[0] - pair[1])).max(), *policy_drift(*pair, settings.clip_range), *losses]

    records: list[tuple[float, ...]] = []
    for _ in range(settings.epochs):
        for indices in np.array_split(rng.permutation(size), min(settings.minibatches, size)):
            parts = np.array_split(indices, min(settings.parts, len(indices)))
            shares = [len(part) / len(indices) for part in parts]
            optimizer.zero_grad()
            found = np.array(list(map(add_gradient, parts, shares)))
            records.append((found[:, 0].max(), *(shares @ found[:, 1:]), optimizer.step(settings.max_grad_norm)))
    return Diagnostics(float(records[0][0]), *np.mean(records, axis=0)[1:].tolist())


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    """The Gymnasium agent's settings."""

    trace_decay: float = 0.95
    update: UpdateSettings = UpdateSettings(epochs=4, minibatches=2)


def learn_from(
    rollout: Rollout, network: ActorCritic, optimizer: Adam, settings: PPOSettings, rng: np.random.Generator
) -> Diagnostics:
    """Estimate the advantages of a rollout that `network` has just played, and make one PPO update."""
    with torch.no_grad():
        old = network(rollout.observations, rollout.actions)
    values = old.values.numpy()
    targets = lambda_returns(network, rollout, values, settings)
    observations, actions = np.concatenate(rollout.observations), np.concatenate(rollout.actions)  # [T * B, ...]
    return ppo_update(
        lambda indices: network(observations[indices], actions[indices]),
        optimizer,
        old.log_probs.ravel(),
        (targets - values).ravel(),
        targets.ravel(),
        settings.update,
        rng,
    )


def train_ppo(
    source: EnvSource, settings: PPOSettings | None = None, seed: int = 0, watch: Watch | None = None
) -> TrainingResult:
    """Train on Discrete, Box or MultiBinary actions. The result's diagnostics are those of each update."""
    settings = settings or PPOSettings()
    with Collector(source, settings.envs, seed) as collector:
        network = new_network("PPO", collector, settings, seed)
        optimizer = new_optimizer(network, settings)
        with Monitor(source, network.greedy, settings.total_steps, "PPO", watch) as monitor:
            while collector.report(monitor):
                optimizer.learning_rates = [settings.learning_rate_at(collector.steps)]
                rollout = collector.collect(network.act, settings.rollout_steps)
                monitor.record(**learn_from(rollout, network, optimizer, settings, collector.rng)._asdict())
            return monitor.result(network)
