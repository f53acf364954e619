"""A critic on true states: a policy and a value that see no noise, learned from rewards. Only training uses it.

It learns by policy iteration with rollouts (Tesauro and Galperin 1996). Each action is valued by taking it and then
following the policy for a few steps, and the policy takes a step of mirror descent towards the better ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lessons_lib.errors import require_number, require_whole
from lessons_lib.graphnet.encoders import Encoder
from lessons_lib.graphnet.policy import masked
from lessons_lib.problems.problem import Problem
from lessons_lib.rl.optimizer import Adam
from lessons_lib.search.agent import sample_actions
from lessons_lib.training.settings import Settings

#: Each step keeps this share of the policy's log probabilities. Below 1, the policy never becomes wholly certain.
POLICY_MEMORY = 0.8
#: The episodes take turns in this many groups, so that one update's states are not the successors of the last one's.
GROUPS = 8
#: An episode that is under way when training begins has had fewer random steps than this.
MAX_HEAD_START = 10
#: A trained critic that takes up new episodes may first play this many steps in them.
SETTLING_STEPS = 30
#: The odds of a random action, when the critic plays only to find states for another to learn from.
WANDERING = 0.3


@dataclass(frozen=True)
class CriticSettings(Settings):
    critic_batch: int = 64  # states in one update
    critic_learning_rate: float = 2e-3
    critic_value_weight: float = 4.0  # of the value's loss, beside the policy's
    critic_horizon: int = 1  # steps in a rollout; more teach more in an update, but need a fast simulator
    critic_trace_decay: float = 0.85  # λ
    critic_exploration: float = 0.05  # ε: the critic plays, and values, a policy that acts at random this often

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("critic_batch", "critic_horizon"):
            require_whole(name, getattr(self, name), 1, 100_000)
        for name in ("critic_learning_rate", "critic_value_weight"):
            require_number(name, getattr(self, name), 0)
        for name in ("critic_trace_decay", "critic_exploration"):
            require_number(name, getattr(self, name), 0, 1)


class ActionValues(NamedTuple):
    values: Tensor  # [B, A] 0 for an illegal action
    legal: Tensor  # [B, A]
    calls: int  # to the simulator


@torch.no_grad()
def action_values(
    problem: Problem,
    critic: Encoder,
    states: np.ndarray,
    horizon: int,
    trace_decay: float,
    rng: np.random.Generator | None = None,
    ceiling: float = np.inf,
) -> ActionValues:
    """The λ-return of each legal action, followed by the critic's likeliest ones up to `horizon` steps in all.

    No state on the way is taken to be worth more than `ceiling`.
    """
    legal = problem.legal(states)
    rows, actions = np.nonzero(legal)
    returns, going, states = np.zeros(len(rows), np.float32), np.arange(len(rows)), states[rows]
    weight, before, calls = 1.0, np.zeros(len(rows)), 0
    for _ in range(horizon):
        states, rewards, terminated = problem.step(states, actions, rng)
        logits, after = (output.numpy() for output in critic(torch.from_numpy(problem.observe(states)))[:2])
        after = np.minimum(after, ceiling)
        returns[going] += weight * (rewards + problem.discount * after * ~terminated - before)  # A TD error.
        weight, calls, alive = weight * trace_decay * problem.discount, calls + len(states), ~terminated
        if not alive.any():
            break
        states, going, before = states[alive], going[alive], after[alive]
        actions = np.where(problem.legal(states), logits[alive], -np.inf).argmax(axis=1)
    values = np.zeros(legal.shape, np.float32)
    values[legal] = returns
    return ActionValues(torch.from_numpy(values), torch.from_numpy(legal), calls)


class Playing:
    """Episodes under way. One that ends is replaced by a new one."""

    def __init__(self, problem: Problem, count: int, rng: np.random.Generator) -> None:
        self.problem, self.states = problem, problem.draw_states(count, rng, "train")
        self.lengths, self.returns = np.zeros(count, np.int64), np.zeros(count)
        self.has_gained = np.array(False)  # Whether any reward has been above 0.
        # Episodes of one length that began together would stay in step, and every batch would show one stage of them.
        head_starts = rng.integers(min(problem.max_steps, MAX_HEAD_START), size=count)
        for step in range(head_starts.max()):
            rows = np.flatnonzero(head_starts > step)
            self.step(rows, sample_actions(problem.legal(self.states[rows]), int(rng.integers(2**62))), rng)

    def step(self, rows: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Move in the episodes that `rows` numbers, and return the returns of those that end."""
        self.states[rows], rewards, terminated = self.problem.step(self.states[rows], actions, rng)
        self.lengths[rows] += 1
        self.returns[rows] += rewards
        self.has_gained |= (rewards > 0).any()
        ended = rows[terminated | (self.lengths[rows] >= self.problem.max_steps)]
        returns: np.ndarray = self.returns[ended]
        self.restart(ended, rng)
        return returns

    def restart(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        if len(rows):
            self.states[rows] = self.problem.draw_states(len(rows), rng, "train")
            self.lengths[rows] = self.returns[rows] = 0

    def state_dict(self) -> dict[str, Tensor]:
        """Views of the episodes, which can be saved, or written to."""
        return {name: torch.from_numpy(getattr(self, name)) for name in ("states", "lengths", "returns", "has_gained")}


def imitate(
    network: Encoder, observations: Tensor, legal: np.ndarray, policy: Tensor, values: Tensor, value_weight: float
) -> Tensor:
    """The cross-entropy of the network's policy from `policy` [B, A], plus its squared error from `values` [B]."""
    network.train()  # Dropout and batch statistics belong to the update, and not to the search.
    logits, predicted, _ = network(observations)
    network.eval()
    value_loss = functional.mse_loss(predicted, values) / network.value_scale**2
    return functional.cross_entropy(masked(logits, legal), policy) + value_weight * value_loss


class Critic:
    """Trains `network` on the noise-free `problem`, in episodes of its own."""

    def __init__(self, problem: Problem, settings: CriticSettings, network: Encoder, rng: np.random.Generator) -> None:
        self.problem, self.settings, self.network = problem.with_noise(0), settings, network
        self.problem.discount = settings.discount
        self.optimizer = Adam(network.parameters(), learning_rate=settings.critic_learning_rate)
        self.playing = Playing(self.problem, GROUPS * settings.critic_batch, rng)
        #: A running mean of the size of advantages, and the number of updates made.
        self.spread, self.updates = torch.zeros(()), torch.zeros((), dtype=torch.int64)

    @property
    def ceiling(self) -> float:
        """The most that a state can be worth, for all that the critic has seen: 0 if its rewards have all been costs.

        Values that learn from one another can drift. Above 0, going on would look better than the goal, and with no
        endings left to correct them they would rise for ever. Andrychowicz et al. (2017) clip their targets likewise.
        """
        return np.inf if self.playing.has_gained else 0.0

    def action_values(
        self, states: np.ndarray, rng: np.random.Generator | None = None, rollouts: tuple[int, float] | None = None
    ) -> ActionValues:
        """By `rollouts` of some horizon and trace decay, or else by those that it learns from."""
        rollouts = rollouts or (self.settings.critic_horizon, self.settings.critic_trace_decay)
        return action_values(self.problem, self.network, states, *rollouts, rng, self.ceiling)

    def update(self, rate: float, rng: np.random.Generator, others: np.ndarray | None = None) -> tuple[int, np.ndarray]:
        """One gradient step, on a group of the critic's own episodes and on the states `others`.

        Return the simulator calls made, and the returns of the episodes that ended.
        """
        count, exploration = self.settings.critic_batch, self.settings.critic_exploration
        rows = int(self.updates) % GROUPS * count + np.arange(count)
        states = self.playing.states[rows] if others is None else np.concatenate([self.playing.states[rows], others])
        values, legal, calls = self.action_values(states, rng)
        observations = torch.from_numpy(self.problem.observe(states))
        with torch.no_grad():
            log_policy = masked(self.network(observations)[0], legal.numpy()).log_softmax(1)
            advantages = values - (log_policy.exp() * values).sum(1, keepdim=True)
            spread = (log_policy.exp() * advantages**2).sum(1).mean().sqrt() + 1e-3 * self.network.value_scale
            self.updates += 1
            self.spread.lerp_(spread, max(0.01, 1 / int(self.updates)))
            improved = masked(POLICY_MEMORY * log_policy + advantages / self.spread, legal.numpy()).softmax(1)
            played = (1 - exploration) * improved + exploration * legal / legal.sum(1, keepdim=True)
        targets = improved, (played * values).sum(1), self.settings.critic_value_weight
        self.optimizer.learning_rates = [rate]
        self.optimizer.minimise(imitate(self.network, observations, legal.numpy(), *targets), 1.0)
        returns = self.playing.step(rows, sample_actions(played[:count].numpy(), int(rng.integers(2**62))), rng)
        return calls + count, returns

    @torch.no_grad()
    def labels(self, states: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor]:
        """The legal actions of some states, and the critic's policy and value there: what `imitate` needs."""
        legal = self.problem.legal(states)
        logits, values, _ = self.network(torch.from_numpy(self.problem.observe(states)))
        return legal, masked(logits, legal).softmax(1), values

    def settle(self, rng: np.random.Generator) -> int:
        """Play on without learning, if the episodes may all be far from their ends. Return the simulator calls made.

        Where every reward is a cost, only endings hold the values in place.
        """
        is_short = self.playing.lengths.max() < MAX_HEAD_START - 1  # No episode outlasted the longest head start.
        if self.playing.has_gained or is_short:
            return 0
        rows, steps = np.arange(len(self.playing.states)), min(self.problem.max_steps, SETTLING_STEPS)
        for _ in range(steps):
            policy = self.labels(self.playing.states)[1]
            self.playing.step(rows, sample_actions(policy.numpy(), int(rng.integers(2**62))), rng)
        return steps * len(rows)

    def wander(self, playing: Playing, policy: Tensor, rng: np.random.Generator) -> np.ndarray:
        """Move in every episode by the critic's `policy`, but often at random, as a weaker agent would."""
        legal = self.problem.legal(playing.states)
        weights = policy.numpy() + WANDERING * legal / legal.sum(axis=1, keepdims=True)
        return playing.step(np.arange(len(legal)), sample_actions(weights, int(rng.integers(2**62))), rng)

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        """Views of all that an update changes, but for the network."""
        counters = {"spread": self.spread, "updates": self.updates}
        return {
            "critic_optimizer": self.optimizer.state_dict(),
            "critic_episodes": self.playing.state_dict() | counters,
        }
