"""`learn2search eval`."""

import json
import math
from pathlib import Path
from typing import Any

import click

from lessons_lib.cli._options import json_flag, problem_options


@click.command("eval")
@click.argument("problem")
@click.option(
    "--agent",
    help="model-free, mcts, mcts-free-rollouts, alphazero, gumbel, gnn, gnn-dropout or exact.  "
    "[default: the checkpoint's, or gnn]",
)
@click.option("--budget", type=int, default=32, help="Simulator transitions per decision.")
@click.option(
    "--noise", type=float, help="Standard deviation of the observation noise.  [default: the checkpoint's, or 0]"
)
@click.option("--episodes", type=int, default=100, help="How many test instances to play.")
@click.option("--seed", type=int, default=0, help="One seed gives every agent the same instances.")
@click.option(
    "--checkpoint", type=click.Path(path_type=Path), help="A folder made by train.  [default: the shipped one]"
)
@problem_options
@json_flag
def command(
    problem: str,
    agent: str | None,
    budget: int,
    noise: float | None,
    episodes: int,
    seed: int,
    checkpoint: Path | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Measure an agent on test instances of PROBLEM: cartpole, sokoban or tsp."""
    from lessons_lib.problems.catalogue import checked_options
    from lessons_lib.training.evaluation import evaluate, interval
    from lessons_lib.training.loading import load_agent

    player = load_agent(problem, agent, checkpoint, noise, **checked_options(problem, options))
    result = evaluate(player, budget, episodes, seed)
    solved = {"solved": float(result.terminated.mean())} if player.problem.has_goal else {}
    report = {
        "problem": player.problem.name,
        "agent": player.name,
        "budget": budget,
        "noise": player.problem.noise,
        "seed": seed,
        "episodes": episodes,
        "mean_return": result.mean_return,
        "ci95": result.ci95 if math.isfinite(result.ci95) else None,
        **solved,
        "spent_per_decision": result.calls / result.decisions,
        "seconds": round(result.seconds, 3),
    }
    if as_json:
        click.echo(json.dumps(report))
        return
    click.echo(f"{player.name} on {player.problem.name}, budget {budget}, noise {player.problem.noise:g}")
    click.echo(f"Mean return {interval(result.returns)} (95% interval, {episodes:,} episodes)")
    if solved:
        click.echo(f"Solved {solved['solved']:.1%}")
