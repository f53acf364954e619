"""Build the network and the agent that a run's settings describe."""

import copy
import dataclasses

import torch

from lessons_lib.errors import InputError, require_choice
from lessons_lib.graphnet.agent import GNN
from lessons_lib.graphnet.encoders import AttentionEncoder, DenseEncoder, Encoder
from lessons_lib.graphnet.policy import GraphPolicy
from lessons_lib.problems.problem import Problem
from lessons_lib.problems.tsp import TSP
from lessons_lib.search.agents import AlphaZero, Gumbel, ModelFree, NetworkAgent
from lessons_lib.training.settings import GNN_AGENTS, Settings

Model = Encoder | GraphPolicy


def build_network(problem: Problem, settings: Settings) -> Model:
    """A network with fresh weights, drawn from the settings' seed."""
    generator, scale = torch.Generator().manual_seed(settings.seed), settings.value_scale or 1.0
    encoder: Encoder
    if settings.encoder == "dense":
        encoder = DenseEncoder(problem.observation_size, problem.num_actions, settings.widths, scale, generator)
        if settings.symmetric and (symmetries := problem.symmetries()):
            if any(width % len(symmetries[0]) for width in settings.widths):
                raise InputError(f"widths must be multiples of {len(symmetries[0])}, or set symmetric to false")
            encoder.share_weights(*symmetries)
    elif not isinstance(problem, TSP) or settings.widths[-1] % settings.heads:
        raise InputError("the attention encoder needs the tsp problem, and a width that its heads divide")
    else:
        encoder = AttentionEncoder(settings.widths[-1], len(settings.widths), settings.heads, scale, generator)
    if settings.agent in GNN_AGENTS:
        return GraphPolicy(encoder, settings.budget, settings.backed_up_values, generator, settings.trust)
    return encoder


def encoder_of(network: Model) -> Encoder:
    return network.encoder if isinstance(network, GraphPolicy) else network


def build_agent(problem: Problem, settings: Settings, network: Model) -> NetworkAgent:
    """The agent that acts with `network`, searching with the discount that the network's values assume."""
    problem = copy.copy(problem)
    problem.discount = settings.discount
    agent: NetworkAgent
    if isinstance(network, GraphPolicy) and settings.agent in GNN_AGENTS:
        agent = GNN(problem, network, settings.agent)
    else:
        kinds = {"model-free": ModelFree, "alphazero": AlphaZero, "gumbel": Gumbel}
        agent = kinds[settings.agent](problem, encoder_of(network))
    known = [field.name for field in dataclasses.fields(agent) if field.name not in ("problem", "network", "name")]
    constants = {require_choice(f"{agent.name} constant", key, known): value for key, value in settings.search.items()}
    return dataclasses.replace(agent, **constants)
