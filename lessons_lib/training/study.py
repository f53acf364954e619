"""Train and measure agents over problems, noise levels, budgets and seeds. A study resumes where it stopped."""

import dataclasses
import hashlib
import itertools
import json
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lessons_lib.errors import InputError, require_choice, require_whole
from lessons_lib.files import write_atomically
from lessons_lib.problems.catalogue import make_problem
from lessons_lib.problems.problem import MAX_SEED, SPLITS, Problem
from lessons_lib.problems.tsp import TSP
from lessons_lib.progress import progress_bar
from lessons_lib.search.agent import Agent, sample_actions
from lessons_lib.search.engine import MAX_BUDGET
from lessons_lib.search.exact import optimal_lengths
from lessons_lib.training.checkpoints import INDEX, Checkpoint, load_checkpoint
from lessons_lib.training.evaluation import MAX_EPISODES, evaluate
from lessons_lib.training.executors import on_one_thread, open_executor
from lessons_lib.training.loading import AGENTS, load_agent, shipped_checkpoint, stored_network, stored_settings
from lessons_lib.training.models import build_agent
from lessons_lib.training.results import RESULTS, Results
from lessons_lib.training.settings import TRAINED_AGENTS, Settings, parse_assignments, settings_for, warm_start_for
from lessons_lib.training.trainer import Run, train

STANDARD_AGENTS = ("model-free", "mcts", "alphazero", "gumbel", "gnn", "gnn-dropout")
MAX_JOBS = 100_000
#: Up to here, finding the optimal tours takes less time than the agents do.
MAX_CITIES_FOR_GAP = 15


@dataclass(frozen=True)
class Job:
    """One agent on one problem with one seed: train it if there are `settings`, and measure it at each budget."""

    problem: Problem
    label: str
    agent: str
    seed: int
    settings: Settings | None
    #: The model-free run that it starts from. Agents that would make the same one share it.
    start: Settings | None
    budgets: tuple[int, ...]
    episodes: int
    split: str
    curve_points: int
    #: The checksum of the shipped checkpoint that it measures, since an upgrade may bring another.
    shipped: str

    def key(self) -> str:
        return _key(self.problem, [value for name, value in vars(self).items() if name != "problem"])


def _key(problem: Problem, details: Any) -> str:
    """A name for a piece of work. It covers some random play, so that an edited simulator gets no stale results."""
    constants = problem.noise, problem.max_steps, problem.discount, problem.value_bounds, problem.has_goal
    digest = hashlib.sha256(repr((problem.name, problem.options(), constants, details)).encode())
    states = problem.instances(8, split="train")
    for step in range(min(problem.max_steps, 20)):
        digest.update(problem.with_noise(0).observe(states).round(4).tobytes())
        states, rewards, terminated = problem.step(states, sample_actions(problem.legal(states), step))
        digest.update(rewards.round(4).tobytes())
        if not len(states := states[~terminated]):
            break
    return digest.hexdigest()[:16]


def _part(settings: Settings, length: Settings, share: float) -> Settings:
    """`settings`, run for a share of the time or iterations of `length`."""
    iterations = length.iterations and max(1, round(share * length.iterations))
    return settings.replace(seconds=max(share * length.seconds, 0.001), iterations=iterations, warm_start=0.0)


def _stages(problem: Problem, settings: Settings) -> tuple[Settings, Settings | None]:
    """Split a run into the agent's own training and the warm start before it. Model-free is split like the others."""
    searching = settings_for(problem, "gnn", settings.preset) if settings.agent == "model-free" else settings
    if not searching.warm_start:
        return settings, None
    start = warm_start_for(problem, settings)
    return _part(settings, settings, 1 - searching.warm_start), _part(start, settings, searching.warm_start)


def _ready_made(problem: Problem, name: str, changes: str) -> Agent:
    """An agent that the study does not train, with any changes to the constants of its search."""
    if not changes:
        return load_agent(problem, name)
    own = parse_assignments(changes.split(","))
    if name not in TRAINED_AGENTS or own.keys() != {"search"}:
        raise InputError(f"{name} is not trained here, so it takes no settings but a shipped agent's search.NAME=VALUE")
    stored = load_checkpoint(shipped_checkpoint(problem, name))
    return build_agent(problem, stored_settings(stored).replace(**own), stored_network(stored, problem))


def _warm_start(problem: Problem, settings: Settings) -> Checkpoint:
    return train(problem, progress=False, **dataclasses.asdict(settings)).checkpoint(resumable=False)


def _measure(job: Job, agent: Agent, budget: int, episodes: int) -> dict[str, Any]:
    started = time.process_time()
    result = evaluate(agent, budget, episodes, job.seed, split=job.split, progress=False)
    row = {
        "budget": budget,
        "episodes": episodes,
        "mean_return": result.mean_return,
        "ci95": result.ci95 if episodes > 1 else None,
        "spent_per_decision": result.calls / result.decisions,
        "ms_per_decision": 1000 * (time.process_time() - started) / result.decisions,
    }
    if job.problem.has_goal:
        row["solved"] = float(result.terminated.mean())
    if isinstance(job.problem, TSP) and job.problem.cities <= MAX_CITIES_FOR_GAP:
        row["gap"] = float(np.mean(-result.returns / optimal_lengths(job.problem, result.starts) - 1))
    return {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}


def _run(job: Job, start: Checkpoint | None) -> dict[str, list[dict[str, Any]]]:
    """The job's rows of final results and of learning curves."""
    names = {"problem": job.problem.name, "noise": job.problem.noise, "agent": job.label, "seed": job.seed}
    before = start.record["history"][-1] if start else {"seconds": 0, "transitions": 0}
    curve: list[dict[str, Any]] = []
    points = 0

    def cost(run: Run) -> dict[str, Any]:
        return {
            "train_seconds": round(before["seconds"] + run.total("seconds"), 2),
            "train_transitions": int(before["transitions"] + run.total("transitions")),
        }

    def watch(run: Run) -> None:
        """Add to the curve after the first iteration, and at even steps from there to the end."""
        nonlocal points
        if points < job.curve_points and run.progress * max(job.curve_points - 1, 1) >= points:
            for budget in sorted({0, run.settings.budget[1]}):
                row = _measure(job, run.agent, budget, max(job.episodes // 4, 1))
                curve.append(names | {"point": points} | cost(run) | row)
            points += 1

    agent: Agent
    if job.settings is None:
        agent, spent = _ready_made(job.problem, job.agent, job.label.partition(":")[2]), {}
    else:
        run = train(job.problem, start_from=start, callback=watch, progress=False, **dataclasses.asdict(job.settings))
        agent, spent = run.agent, cost(run)
    budgets = (0,) if job.agent in ("model-free", "exact") else job.budgets
    return {"rows": [names | spent | _measure(job, agent, budget, job.episodes) for budget in budgets], "curves": curve}


def study(
    problems: Sequence[str | Problem],
    agents: Sequence[str] = STANDARD_AGENTS,
    budgets: Sequence[int] = (0, 8, 16, 32, 64),
    noises: Sequence[float] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    *,
    episodes: int = 100,
    split: str = "test",
    curve_points: int = 4,
    shipped: bool = False,
    out: str | Path | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
    command: str = "",
    **overrides: Any,
) -> Results:
    """Train each agent for each problem, noise and seed, and measure it at each of `budgets`.

    `overrides` are training `Settings`, such as `seconds=30` or `iterations=50`; time is CPU time on one thread. An
    agent can carry its own, as in "gnn:backed_up_values=false,search.best_first=false". With `shipped`, nothing is
    trained, and the shipped checkpoints are measured, with any `search` constants changed. A seed gives all agents the
    same instances.

    With `out`, each finished job is kept there, and a later call does only the jobs that are missing.
    """
    split = require_choice("split", split, SPLITS)
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    require_whole("curve_points", curve_points, 0, 1000)
    measured = tuple(sorted({require_whole("budget", budget, 0, MAX_BUDGET) for budget in budgets}))
    axes: list[Sequence[Any]] = [problems, [None] if noises is None else noises, seeds, agents]
    require_whole("the number of jobs", int(np.prod([len(axis) for axis in axes])) * bool(measured), 1, MAX_JOBS)
    jobs = {}
    for given, noise, seed, label in itertools.product(*axes):
        problem, (name, _, changes) = make_problem(given, noise), label.partition(":")
        if problem.players != 1:
            raise InputError(f"a study measures single-player problems, and {problem.name} is a game")
        name, seed = require_choice("agent", name, AGENTS), require_whole("seed", seed, 0, MAX_SEED)
        settings, start, checksum = None, None, ""
        if name in TRAINED_AGENTS and not shipped:
            own = parse_assignments(changes.split(",") if changes else [])
            settings, start = _stages(
                problem, settings_for(problem, name, **{"clock": "cpu", **overrides, **own, "seed": seed})
            )
            if seed == seeds[0]:
                Run(problem, settings)  # A mistake in the network or the search is reported before any work starts.
        else:
            _ready_made(problem, name, changes)  # A missing checkpoint or solver is reported before any work starts.
            if name in TRAINED_AGENTS:
                checksum = hashlib.sha256((shipped_checkpoint(problem, name) / INDEX).read_bytes()).hexdigest()
        label = f"{name}:{changes}" if changes else name
        job = Job(problem, label, name, seed, settings, start, measured, episodes, split, curve_points, checksum)
        jobs[job.key()] = job

    folder = None if out is None else Path(out)
    done = _run_all(jobs, folder, workers, scheduler, progress)
    results = Results(command, *([row for key in jobs for row in done[key][part]] for part in ("rows", "curves")))
    if folder is not None:
        results.save(folder / RESULTS)
    return results


def _run_all(jobs: dict[str, Job], folder: Path | None, workers: int, scheduler: str | None, progress: bool) -> Any:
    """Run the jobs that `folder` lacks, each once its warm start is ready. Only this process touches the folder."""
    done: dict[str, Any] = {}
    starts: dict[str | None, Checkpoint | None] = {None: None}
    start_of = {key: _key(job.problem, job.start) if job.start else None for key, job in jobs.items()}
    if folder is not None:
        (folder / "jobs").mkdir(parents=True, exist_ok=True)
        for key, start in start_of.items():
            if (stored := folder / "jobs" / f"{key}.json").exists():
                done[key] = Results.read_json(stored)
            elif start not in starts and (folder / "starts" / str(start) / INDEX).exists():
                starts[start] = load_checkpoint(folder / "starts" / str(start))
    waiting = {key: job for key, job in jobs.items() if key not in done}
    running: dict[Future[Any], str] = {}
    slots = len(jobs) if scheduler else workers
    with (
        open_executor(workers, scheduler) as executor,
        progress_bar(len(jobs), "study", progress, unit="job", initial=len(done)) as bar,
    ):
        while waiting or running:
            for key, job in list(waiting.items()):
                if len(running) >= slots:
                    break
                if (start := start_of[key]) in starts:
                    running[executor.submit(on_one_thread, _run, waiting.pop(key), starts[start])] = key
                elif start not in running.values():
                    running[executor.submit(on_one_thread, _warm_start, job.problem, job.start)] = str(start)
            # Successes are stored first, so that one job's failure loses no other's work.
            for future in sorted(wait(running, return_when=FIRST_COMPLETED).done, key=lambda f: bool(f.exception())):
                key, result = running.pop(future), future.result()
                if key in jobs:
                    done[key] = result
                    bar.update()
                    if folder is not None:
                        write_atomically(folder / "jobs" / f"{key}.json", json.dumps(result).encode())
                else:
                    starts[key] = result
                    if folder is not None:
                        result.save(folder / "starts" / key)
    return done
