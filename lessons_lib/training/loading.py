"""Any agent by name, with a shipped checkpoint or your own."""

from pathlib import Path
from typing import Any

from lessons_lib.errors import InputError, require_choice
from lessons_lib.problems.catalogue import make_problem
from lessons_lib.problems.games import BoardGame
from lessons_lib.problems.problem import Problem
from lessons_lib.search.agent import Agent
from lessons_lib.search.agents import MCTS
from lessons_lib.search.alpha_beta import AlphaBeta
from lessons_lib.training.alphago.networks import Networks, stored_networks
from lessons_lib.training.checkpoints import SHIPPED, Checkpoint, load_checkpoint
from lessons_lib.training.models import Model, build_agent, build_network
from lessons_lib.training.settings import GNN_AGENTS, TRAINED_AGENTS, Settings

AGENTS = ("mcts", "mcts-free-rollouts", *TRAINED_AGENTS, "exact")


def stored_settings(checkpoint: Checkpoint) -> Settings:
    if "settings" not in checkpoint.record or "problem" not in checkpoint.record:
        raise InputError("that checkpoint was not made by train")
    return Settings("").replace(**checkpoint.record["settings"])


def stored_problem(checkpoint: Checkpoint, problem: str | Problem, noise: float | None, **options: Any) -> Problem:
    """`problem`, with the noise and options that the checkpoint was trained on wherever none are given."""
    stored_settings(checkpoint)
    stored = checkpoint.record["problem"]
    name = make_problem(problem).name
    if name != stored["name"]:
        raise InputError(f"that checkpoint was trained on {stored['name']}, not {name}")
    if isinstance(problem, Problem):
        return make_problem(problem, noise)
    return make_problem(problem, stored["noise"] if noise is None else noise, **stored["options"] | options)


def stored_network(checkpoint: Checkpoint, problem: Problem, network: Model | None = None) -> Model:
    """The checkpoint's network, if it fits `problem`. Its weights go into `network`, or else into a new one."""
    stored_problem(checkpoint, problem, None)
    network, weights = network or build_network(problem, stored_settings(checkpoint)), checkpoint.group("network")
    if {key: value.shape for key, value in network.state_dict().items()} != {k: v.shape for k, v in weights.items()}:
        options = checkpoint.record["problem"]["options"]
        raise InputError(f"that checkpoint's network was trained with {options} and does not fit {problem!r}")
    network.load_state_dict(weights)
    return network


def shipped_checkpoint(problem: Problem, agent: str) -> Path:
    """The shipped checkpoint that was trained at the noise nearest to the problem's."""
    found = {float(path.name.rpartition("-")[2]): path for path in SHIPPED.glob(f"{problem.name}/{agent}-noise-*")}
    if not found:
        raise InputError(f"no {agent} checkpoint is shipped for {problem.name}; train one and pass its folder")
    # Any noise at all misleads a network that never met it, so nearness is measured on a log scale.
    return found[min(found, key=lambda noise: (max(noise, problem.noise) + 1e-3) / (min(noise, problem.noise) + 1e-3))]


def load_alphago(problem: str | Problem, checkpoint: str | Path | None = None, **options: Any) -> Networks:
    """AlphaGo's four networks for a board game: the shipped ones, or those in `checkpoint`."""
    game = make_problem(problem, **options)
    stored = load_checkpoint(checkpoint or shipped_checkpoint(game, "alphago"))
    if isinstance(problem, str) and (trained_on := stored.record.get("problem", {})).get("name") == game.name:
        game = make_problem(problem, **trained_on["options"] | options)
    return stored_networks(stored, game)


def load_agent(
    problem: str | Problem,
    agent: str | None = None,
    checkpoint: str | Path | None = None,
    noise: float | None = None,
    **options: Any,
) -> Agent:
    """The agent of that name for `problem`. Without a `checkpoint`, a trained agent uses its shipped one.

    With a checkpoint, the agent, the noise and the problem's `options` default to those it was trained with.
    """
    name = None if agent is None else require_choice("agent", agent, (*AGENTS, "alphago"))
    if name == "alphago" or (name is None and checkpoint and "alphago" in load_checkpoint(checkpoint).record):
        networks = load_alphago(problem, checkpoint, **options)
        return networks.search(problem=make_problem(networks.game, noise))
    if checkpoint is not None:
        if name is not None and name not in TRAINED_AGENTS:
            raise InputError(f"{name} has no network, so it takes no checkpoint")
        stored = load_checkpoint(checkpoint)
        problem = stored_problem(stored, problem, noise, **options)
    else:
        problem, name = make_problem(problem, noise, **options), name or "gnn"
        if name.startswith("mcts"):
            return MCTS(problem, charge_rollouts=name == "mcts")
        if name == "exact" and isinstance(problem, BoardGame):
            return AlphaBeta(problem)
        if name == "exact":
            from lessons_lib.search.exact import exact_agent

            return exact_agent(problem)
        stored = load_checkpoint(shipped_checkpoint(problem, name))
    settings = stored_settings(stored)
    if name not in (None, settings.agent) and not (name in GNN_AGENTS and settings.agent in GNN_AGENTS):
        raise InputError(f"that checkpoint holds the {settings.agent} agent, not {name}")
    return build_agent(problem, settings, stored_network(stored, problem))
