"""Two warm starts that use true states, and that any agent can have by setting `warm_start_agent`.

`critic` trains the encoder on noise-free observations, as `gnn` does. `distilled` trains a separate critic in that way,
and then teaches the encoder to imitate it through the problem's noise, which is the help that `gnn` gets there.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from lessons_lib.errors import require_number, require_whole
from lessons_lib.graphnet.encoders import Encoder
from lessons_lib.problems.problem import Problem
from lessons_lib.rl.optimizer import Adam
from lessons_lib.search.agents import ModelFree
from lessons_lib.training.checkpoints import Groups
from lessons_lib.training.critic import Critic, CriticSettings, Playing, imitate
from lessons_lib.training.networks import seeded_torch
from lessons_lib.training.recipe import Iteration, Recipe, Report, copy_groups

UPDATES_PER_ITERATION = 8


def decayed(remaining: float) -> float:
    """The share of its learning rate that an optimizer keeps: all for half a run, and then less and less."""
    return min(1.0, 2 * remaining + 0.02)


class CriticRecipe(Recipe[Any]):
    name = "critic"
    settings_type: type[CriticSettings] = CriticSettings
    tuned: ClassVar[dict[str, dict[str, Any]]] = {
        "cartpole": {
            # An agent that cannot see the cart would follow a critic's slight liking for one side right off the track.
            "encoder": "mirrored",
            "critic_learning_rate": 1e-3,
            "critic_value_weight": 10.0,
            # A good player recovers from almost anything. Only a clumsy one's values say which action is safer.
            "critic_exploration": 0.7,
        },
        "sokoban": {"critic_batch": 128, "critic_horizon": 8, "critic_value_weight": 0.3},
        "tsp": {"critic_horizon": 4, "critic_value_weight": 20.0, "critic_exploration": 0.01},
    }

    @classmethod
    def make_agent(cls, problem: Problem, settings: CriticSettings, network: Encoder) -> ModelFree:
        return ModelFree(problem, network)

    def __init__(self, problem: Problem, settings: CriticSettings, network: Encoder, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, network, rng)
        self.critic = Critic(problem, settings, network, rng)

    def iterate(self, iteration: Iteration) -> Report:
        with seeded_torch(int(iteration.rng(2).integers(2**62))):
            return self.learn(iteration.remaining, iteration.rng(1))

    def learn(self, remaining: float, rng: np.random.Generator) -> Report:
        rate = self.settings.critic_learning_rate * decayed(remaining)
        calls, returns = zip(*(self.critic.update(rate, rng) for _ in range(UPDATES_PER_ITERATION)), strict=True)
        return Report(UPDATES_PER_ITERATION * self.settings.critic_batch, sum(calls), np.concatenate(returns), {})

    def state_dict(self) -> Groups:
        return self.critic.state_dict()

    def load_state_dict(self, groups: Groups) -> None:
        copy_groups(groups, self.state_dict())


@dataclass(frozen=True)
class DistilledSettings(CriticSettings):
    #: The share of the run that trains the critic. With `start_from`, 0 takes that encoder as the critic.
    critic_share: float = 0.4
    envs: int = 256  # episodes, each of which gives one state to an update of the encoder
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("critic_share", self.critic_share, 0, 0.99)
        require_whole("envs", self.envs, 1, 100_000)
        require_number("learning_rate", self.learning_rate, 0)


class DistilledRecipe(CriticRecipe):
    name = "distilled"
    settings_type = DistilledSettings

    def __init__(
        self, problem: Problem, settings: DistilledSettings, network: Encoder, rng: np.random.Generator
    ) -> None:
        super().__init__(problem, settings, network, rng)
        self.teacher = Critic(problem, settings, self.build_network(problem, settings), rng)
        self.optimizer = Adam(network.parameters(), learning_rate=settings.learning_rate)
        self.wandering = Playing(problem, settings.envs, rng)
        self.has_teacher = torch.tensor(False)

    def learn(self, remaining: float, rng: np.random.Generator) -> Report:
        """The encoder is first the critic. Then a copy of it is kept as the teacher, and it is the student."""
        settings, teacher, student_share = self.settings, self.teacher, 1 - self.settings.critic_share
        if remaining > student_share and not self.has_teacher:
            return super().learn((remaining - student_share) / settings.critic_share, rng)
        if not self.has_teacher:
            teacher.network.load_state_dict(self.network.state_dict())
            self.has_teacher.fill_(True)
        self.optimizer.learning_rates = [settings.learning_rate * decayed(remaining / student_share)]
        returns, losses = [], []
        for _ in range(UPDATES_PER_ITERATION):
            observations = torch.from_numpy(self.problem.observe(self.wandering.states, rng))
            legal, policy, values = teacher.labels(self.wandering.states)
            losses.append(imitate(self.network, observations, legal, policy, values, settings.critic_value_weight))
            self.optimizer.minimise(losses[-1], 1.0)
            returns.append(teacher.wander(self.wandering, policy, rng))
        steps = UPDATES_PER_ITERATION * settings.envs
        return Report(steps, steps, np.concatenate(returns), {"imitation_loss": torch.stack(losses).mean().item()})

    def state_dict(self) -> Groups:
        teacher = {"teacher": self.teacher.network.state_dict(), "episodes": self.wandering.state_dict()}
        student = {"optimizer": self.optimizer.state_dict(), "stage": {"has_teacher": self.has_teacher}}
        return {**super().state_dict(), **teacher, **student}
