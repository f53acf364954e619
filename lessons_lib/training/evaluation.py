"""Measure agents on instances that they never trained on. One seed gives every agent the same instances."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lessons_lib.errors import InputError, require_whole
from lessons_lib.problems.problem import Problem
from lessons_lib.problems.tsp import TSP
from lessons_lib.progress import progress_bar
from lessons_lib.search.agent import Agent
from lessons_lib.search.engine import MAX_BUDGET, bytes_per_node
from lessons_lib.search.exact import optimal_lengths
from lessons_lib.solvers.held_karp import MAX_EXACT_CITIES

MAX_EPISODES = 1_000_000
#: Episodes are played together, as many as keep one decision's trees within this size.
BATCH_BYTES = 2**27
MAX_EVALUATION_BYTES = 2**31
#: The optimal tours are found only if that takes fewer steps than this, which is about half a minute's work.
MAX_STEPS_FOR_GAP = 5 * 10**10


class Interval(NamedTuple):
    """A mean, and the half-width of its 95% confidence interval."""

    mean: float
    ci95: float

    def __format__(self, spec: str) -> str:
        is_large = 1000 <= abs(self.mean) < 1e9 or 99.5 <= self.ci95 < 1e9  # An exponent would be hard to read.
        spec = spec or ",.0f" * is_large
        return f"{self.mean:{spec or '.4g'}} ± {self.ci95:{spec or '.2g'}}"

    def __str__(self) -> str:
        return format(self)


def interval(samples: Any, groups: np.ndarray | None = None) -> Interval:
    """Student's t interval for the mean of independent samples. One sample gives an infinite interval.

    Samples with the same label in `groups` need not be independent: the standard error is then cluster-robust.
    """
    from scipy.special import stdtrit

    values = np.asarray(samples, np.float64)
    deviations = values - values.mean()
    if groups is not None:
        deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    if (count := len(deviations)) < 2:
        return Interval(float(values.mean()), math.inf)
    error = math.sqrt(count / (count - 1) * (deviations @ deviations)) / len(values)
    return Interval(float(values.mean()), float(stdtrit(count - 1, 0.975) * error))


@dataclass(frozen=True)
class Evaluation:
    """E episodes of one agent at one budget."""

    starts: np.ndarray  # [E, state_size]
    returns: np.ndarray  # [E] undiscounted
    terminated: np.ndarray  # [E] as against running out of time; in Sokoban, solved
    actions: np.ndarray  # [E, longest episode], padded with -1
    calls: int  # to the simulator in all the searches, which is less than their budgets if they revisit or stop early
    seconds: float
    #: [E] equal for episodes of one instance, where the problem has only so many. Playing it again is no new sample.
    instances: np.ndarray | None = None

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def ci95(self) -> float:
        return interval(self.returns, self.instances).ci95

    @property
    def decisions(self) -> int:
        return int((self.actions >= 0).sum())

    def minus(self, other: "Evaluation") -> Interval:
        """The mean gain in return over `other`, instance by instance. Pairing removes the instances' own spread."""
        if not np.array_equal(self.starts, other.starts):
            raise InputError("a paired comparison needs the same instances: evaluate both with one seed and count")
        return interval(self.returns - other.returns, self.instances)

    def __repr__(self) -> str:
        return f"Evaluation(return {interval(self.returns, self.instances)} over {len(self.returns)} episodes)"


def require_room(problem: Problem, episodes: int) -> int:
    """`episodes`, if that many fit in memory: their first and present states, and the actions that they are sure of."""
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    if episodes > (most := MAX_EVALUATION_BYTES // (16 * problem.state_size + 4 * min(problem.max_steps, 500))):
        raise InputError(f"an evaluation keeps every episode in memory, so of {problem!r} it can play at most {most:,}")
    return episodes


def evaluate(
    agent: Agent,
    budget: int = 32,
    episodes: int = 100,
    seed: int = 0,
    *,
    split: str = "test",
    starts: np.ndarray | None = None,
    progress: bool = True,
) -> Evaluation:
    """Play `episodes` instances of `split`, or the given `starts`, always taking the agent's best action."""
    problem = agent.problem
    require_whole("budget", budget, 0, MAX_BUDGET)
    if problem.players != 1:
        raise InputError(f"{problem.name} is a game, where a return needs an opponent; play a match instead")
    if starts is None:
        starts = problem.instances(require_room(problem, episodes), seed, split)
    states, count = problem.as_states(starts).copy(), len(starts)
    returns, terminated, taken = np.zeros(count), np.zeros(count, bool), list[np.ndarray]()
    together = max(1, BATCH_BYTES // ((budget + 1) * bytes_per_node(problem, channels=32)))
    rng, calls, started = np.random.default_rng([seed, 9]), 0, time.perf_counter()
    dice = np.random.default_rng([seed, 10])  # The world's own, which no agent is given.
    with progress_bar(count * problem.max_steps, f"{agent.name} at budget {budget}", progress, unit="step") as bar:
        while len(taken) < problem.max_steps and len(playing := np.flatnonzero(~terminated)):
            taken.append(np.full(count, -1, np.int16 if problem.num_actions < 2**15 else np.int32))
            for rows in np.array_split(playing, -(-len(playing) // together)):
                decision = agent.act(states[rows], budget, int(rng.integers(2**62)))
                states[rows], rewards, terminated[rows] = problem.step(states[rows], decision.actions, dice)
                returns[rows] += rewards
                taken[-1][rows] = decision.actions
                trees = decision.macro.decision.trees if decision.macro else decision.trees
                calls += 0 if trees is None else int(trees.calls.sum())
                bar.update(len(rows) + int(terminated[rows].sum()) * (problem.max_steps - len(taken)))
    actions, seconds = np.stack(taken, axis=1), time.perf_counter() - started
    return Evaluation(starts, returns, terminated, actions, calls, seconds, problem.instance_labels(starts))


def _can_find_optima(cities: int, maps: int) -> bool:
    return cities <= MAX_EXACT_CITIES and maps * cities**2 * (1 << cities) <= MAX_STEPS_FOR_GAP


def measures(problem: Problem | None, result: Evaluation) -> dict[str, Any]:
    """What `eval` and `study` report. `solved` and `gap`, the share above the optimal tour, are there if they apply."""
    found = {
        "episodes": len(result.returns),
        "mean_return": result.mean_return,
        "ci95": result.ci95 if math.isfinite(result.ci95) else None,
        "spent_per_decision": result.calls / result.decisions,
    }
    if problem is not None and problem.has_goal:
        found["solved"] = float(result.terminated.mean())
    if isinstance(problem, TSP) and _can_find_optima(problem.cities, len(result.returns)):
        found["gap"] = float(np.mean(-result.returns / optimal_lengths(problem, result.starts) - 1))
    return found
