"""The GNN policy of Macfarlane et al. (2022), whose equation numbers these are, trained by PPO on trees.

By default much of its search is designed by hand: see `graphnet.agent.GNN`. The `paper` preset is the appendix's agent.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lessons_lib.errors import InputError, require_number
from lessons_lib.graphnet.agent import GNN
from lessons_lib.graphnet.forest import Forest
from lessons_lib.graphnet.policy import BlockLayers, GraphPolicy, MakeLayer
from lessons_lib.problems.problem import Problem
from lessons_lib.rl.optimizer import Adam
from lessons_lib.rl.ppo import Evaluation, clipped_objective, normalised, ppo_update
from lessons_lib.training.collection import Experience
from lessons_lib.training.learner import Learner
from lessons_lib.training.networks import build_encoder
from lessons_lib.training.updates import ClippedSettings, imitation_loss, log_probs_and_entropy, old_log_probs


@dataclass(frozen=True)
class DesignedSettings(ClippedSettings):
    OWN_CODE: ClassVar[tuple[str, ...]] = ("encoder", *BlockLayers._fields)

    warm_start: float = 0.3
    backed_up_values: bool = True
    initial_gap_weight: float = 2.0  # in a child's logit, of its gap to the best sibling
    graph_learning_rate: float = 1e-3

    # Further losses. A weight of 0 leaves one out.
    distillation_weight: float = 1.0  # KL from the tree policy to the model-free policy
    expansion_weight: float = 1.0  # the expansion head's forecast of which lines change the agent's mind
    dropout: float = 0.0  # d in eq. 29-30

    # Your own functions for the graph network block, as `BlockLayers` describes them.
    message: MakeLayer | None = None
    attention: MakeLayer | None = None
    update: MakeLayer | None = None
    readout: MakeLayer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("initial_gap_weight", "graph_learning_rate", "distillation_weight", "expansion_weight"):
            require_number(name, getattr(self, name), 0)
        require_number("dropout", self.dropout, 0, 1)
        for name, make in self.layers()._asdict().items():
            if make is not None and (isinstance(make, torch.nn.Module) or not callable(make)):
                raise InputError(
                    f"{name} takes a function make(inputs, outputs) that builds a module, not {make!r:.40}"
                )

    def layers(self) -> BlockLayers:
        return BlockLayers(self.message, self.attention, self.update, self.readout)


class DesignedRecipe(Learner[DesignedSettings]):
    name = "gnn-designed"
    settings_type = DesignedSettings
    paper: ClassVar[dict[str, Any]] = {
        "backed_up_values": False,
        "parts": 6,  # The same step, up to three times as fast as with all 5,000 trees in memory at once.
        "graph_learning_rate": 1e-3,
        "entropy_weight": 0.0,
        "distillation_weight": 0.0,
        "expansion_weight": 0.0,
        "search": {"best_first": False, "pessimism": 0.0, "close_loops": False, "keep_observations": True},
    }
    tuned: ClassVar[dict[str, dict[str, Any]]] = {
        "cartpole": {
            "warm_start": 0.5,
            "envs": 64,
            "steps": 32,
            "epochs": 1,
            "learning_rate": 1e-4,
            # Where all safe lines are worth the same, marking leaves down would only favour the longest.
            "search": {"pessimism": 0.0},
        },
        # Through noise there is little for a warm start to learn, and straight lines are what measure the state.
        # Best-first descents spoil that measure: they seek out the zigzags by which a wrong action also survives.
        "cartpole with noise": {
            "warm_start": 0.0,
            "learning_rate": 1e-3,
            "initial_gap_weight": 3.0,
            "expansion_weight": 0.0,
            "search": {"best_first": False, "root_first": True, "persistence": 6.0},
        },
        "sokoban": {
            "warm_start": 0.7,
            # With a short trace, the critic's hopes for a hard level teach the readout to dawdle.
            "trace_decay": 0.9,
            "epochs": 1,
            "learning_rate": 3e-4,
            "graph_learning_rate": 1.5e-4,
            "value_learning_rate": 5e-4,
            "value_loss_weight": 0.5,
            "entropy_weight": 0.0,
            "distillation_weight": 4.0,
            "initial_gap_weight": 1.5,
            "search": {"line_length": 16},
        },
        "tsp": {
            "warm_start": 0.7,
            "steps": 9,
            "trace_decay": 0.7,
            "learning_rate": 3e-4,
            "graph_learning_rate": 4e-4,
            "value_learning_rate": 5e-4,
            "value_loss_weight": 800,
            "entropy_weight": 0.0,
            "distillation_weight": 8.0,
            "initial_gap_weight": 6.0,
            "search": {"line_length": 1000, "pessimism": 0.025},
        },
    }

    @classmethod
    def make_network(cls, problem: Problem, settings: DesignedSettings, generator: torch.Generator) -> GraphPolicy:
        encoder, gap_weight = build_encoder(problem, settings, generator), settings.initial_gap_weight
        return GraphPolicy(
            encoder, settings.budget, settings.backed_up_values, generator, gap_weight, settings.layers()
        )

    @classmethod
    def make_agent(cls, problem: Problem, settings: DesignedSettings, network: GraphPolicy) -> GNN:
        return GNN(problem, network, cls.name)

    @classmethod
    def probe(cls, network: GraphPolicy, observations: Tensor) -> list[Tensor]:
        return network.probe()

    def rate_names(self) -> tuple[str, ...]:
        return "learning_rate", "graph_learning_rate", "value_learning_rate"

    def rate_of(self, parameter: str) -> str:
        if "value_head" in parameter or "budget_embedding" in parameter:
            return "value_learning_rate"
        return "learning_rate" if parameter.startswith("encoder.") else "graph_learning_rate"

    def nodes_kept(self) -> int:
        return self.settings.budget[1] + 1

    def update(self, batch: Experience, rng: np.random.Generator) -> dict[str, float]:
        return update_gnn(self.network, self.optimizer, batch, self.settings, rng)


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
    policy: GraphPolicy, optimizer: Adam, batch: Experience, settings: DesignedSettings, rng: np.random.Generator
) -> dict[str, float]:
    """PPO on trees (eq. 26-32), with the further losses that the settings ask for."""
    scale, old = policy.encoder.value_scale, old_log_probs(batch)
    targets = (batch.value_targets / scale).astype(np.float32)
    advantages = normalised(batch.advantages).astype(np.float32)

    def evaluate(rows: np.ndarray) -> Evaluation:
        assert batch.forest is not None
        forest, actions = batch.forest.take(rows), batch.actions[rows]
        readout = policy(forest)
        loss: Tensor | float = 0.0
        if policy.backed_up_values:
            state_error = functional.mse_loss(readout.state_values / scale, torch.from_numpy(targets[rows]))
            loss = loss + settings.value_loss_weight * state_error
        if settings.distillation_weight:
            searched = torch.from_numpy(batch.policy[rows]).float()
            loss = loss + settings.distillation_weight * imitation_loss(searched, readout.model_free_logits)
        if settings.dropout:
            logits = readout.model_free_logits
            if settings.dropout < 1:
                logits = policy(forest.without_messages(rng.random(len(forest.up)) < settings.dropout)).logits
            before, advantage = torch.from_numpy(old[rows]), torch.from_numpy(advantages[rows])
            dropped, _ = log_probs_and_entropy(logits, actions)
            loss = loss - clipped_objective(dropped, before, advantage, settings.clip_range)
        if settings.expansion_weight:
            loss = loss + settings.expansion_weight * expansion_loss(policy, forest)
        return Evaluation(*log_probs_and_entropy(readout.logits, actions), readout.values / scale, loss)

    return ppo_update(evaluate, optimizer, old, advantages, targets, settings.ppo(), rng)._asdict()
