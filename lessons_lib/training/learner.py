"""One iteration's work, done whole by one learner or in shares by copies of it.

Each copy collects its share of the episodes and updates on that share, and the copies' weights are then averaged (local
SGD, Stich 2019). So weights travel between processes, and experience need not.
"""

import copy
import math
import time
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from lessons_lib.graphnet.policy import GraphPolicy
from lessons_lib.problems.problem import Problem
from lessons_lib.rl.optimizer import Adam
from lessons_lib.training.collection import Episodes, Experience, collect, merge
from lessons_lib.training.models import Model, build_agent, build_network, encoder_of
from lessons_lib.training.settings import Settings
from lessons_lib.training.updates import update_alphazero, update_gnn, update_model_free

#: Copies learn apart only this long, and on minibatches this large. Otherwise they just collect.
MAX_SHARED_EPOCHS, MIN_SHARED_MINIBATCH = 4, 64


class Share(NamedTuple):
    """Some of an iteration's work."""

    episodes: Episodes
    seed: int  # of the collection
    replay: list[Experience]  # earlier batches to learn from too
    learning_rates: list[float] | None  # None to collect only
    rng: np.random.Generator  # of the update


class Outcome(NamedTuple):
    episodes: Episodes
    batch: Experience  # without its observations and trees, if nothing more will be learned from them
    losses: dict[str, float]
    collecting_seconds: float  # by the wall clock
    cpu_seconds: float


class Learner:
    """A network, with the agent that acts with it and its optimizer, for one `phase` of a run."""

    def __init__(self, problem: Problem, phase: Settings, network: Model) -> None:
        self.name = uuid.uuid4().hex
        self.phase, self.network, self.actor = phase, network, build_agent(problem, phase, network)
        groups: list[list[torch.Tensor]] = [[], [], []]
        in_encoder = set(encoder_of(network).parameters())
        for name, parameter in network.named_parameters():
            is_value = "value_head" in name or "budget_embedding" in name
            groups[2 if is_value else 0 if parameter in in_encoder else 1].append(parameter)
        self.full_rates = [phase.learning_rate, phase.graph_learning_rate, phase.value_learning_rate]
        self.optimizer = Adam(*groups, learning_rate=self.full_rates)
        self.replays = phase.agent in ("alphazero", "gumbel") and phase.replay > 1

    def learn(self, batch: Experience, share: Share) -> dict[str, float]:
        assert share.learning_rates is not None
        self.optimizer.learning_rates, arguments = share.learning_rates, (self.phase, share.rng)
        if self.phase.agent == "model-free":
            return update_model_free(encoder_of(self.network), self.optimizer, batch, *arguments)
        if isinstance(self.network, GraphPolicy):
            return update_gnn(self.network, self.optimizer, batch, *arguments)
        return update_alphazero(self.network, self.optimizer, merge([*share.replay, batch]), *arguments)

    def work(self, share: Share) -> Outcome:
        wall, cpu = time.perf_counter(), time.process_time()
        batch, episodes = collect(self.actor, share.episodes, self.phase, share.seed)
        collecting, losses = time.perf_counter() - wall, {}
        if share.learning_rates is not None:
            losses = self.learn(batch, share)
            if not self.replays:
                batch = batch._replace(observations=batch.observations[:, :0].copy(), forest=None)
        return Outcome(episodes, batch, losses, collecting, time.process_time() - cpu)

    def can_share_update(self, copies: int) -> bool:
        minibatch = self.phase.envs * self.phase.steps / self.phase.minibatches
        return copies == 1 or (self.phase.epochs <= MAX_SHARED_EPOCHS and minibatch >= copies * MIN_SHARED_MINIBATCH)

    def divide(self, whole: Share, seeds: Sequence[int]) -> list[Share]:
        """One share of `whole` for each seed."""
        assert whole.learning_rates is not None
        count = len(seeds)
        episodes = map(Episodes._make, zip(*(np.array_split(column, count) for column in whole.episodes), strict=True))
        if not self.can_share_update(count):
            return [Share(part, seed, [], None, whole.rng) for part, seed in zip(episodes, seeds, strict=True)]
        # Adam divides a step by the gradient's noise, which is √N times as large on 1/N of a minibatch
        # (Malladi et al. 2022). With this rate, the mean of the copies' steps is as long as one learner's step.
        rates = [rate * math.sqrt(count) for rate in whole.learning_rates]
        return [
            Share(part, seed, [old.every(index, count) for old in whole.replay], rates, copy.deepcopy(whole.rng))
            for index, (part, seed) in enumerate(zip(episodes, seeds, strict=True))
        ]

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        """Flat views of all that learning changes."""
        tensors = *self.optimizer.parameters, *self.optimizer.state_dict().values()
        return [tensor.detach().view(-1).numpy() for tensor in tensors]

    def state(self) -> np.ndarray:
        """The weights and the optimizer's state, end to end."""
        return np.concatenate(self._arrays)

    def load_state(self, state: np.ndarray) -> None:
        start = 0
        for array in self._arrays:
            array[:], start = state[start : start + len(array)], start + len(array)


class Original(NamedTuple):
    """What another process needs to copy a learner."""

    name: str  # unique to the learner
    problem: Problem
    settings: Settings  # of the run, which describe its network
    phase: Settings
    state: np.ndarray


#: The latest copy that this process made. Building a network can take longer than a share does.
_copies: dict[str, Learner] = {}


def work_on_copy(original: Original, share: Share) -> tuple[Outcome, np.ndarray | None]:
    """Do a share as a copy of a learner. Return its state too, if that has changed."""
    if original.name not in _copies:
        _copies.clear()
        network = build_network(original.problem, original.settings)
        _copies[original.name] = Learner(original.problem, original.phase, network)
    learner = _copies[original.name]
    learner.load_state(original.state)
    return learner.work(share), None if share.learning_rates is None else learner.state()
