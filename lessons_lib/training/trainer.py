"""The training loop of every agent that has a network: collect, update, repeat."""

import copy
import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lessons_lib.errors import InputError, require_number, require_whole
from lessons_lib.problems.catalogue import make_problem
from lessons_lib.problems.problem import Problem
from lessons_lib.progress import progress_bar
from lessons_lib.search.engine import MAX_BYTES
from lessons_lib.training.checkpoints import INDEX, Checkpoint, load_checkpoint
from lessons_lib.training.collection import Episodes, Experience, merge, random_play_scale, start_episodes
from lessons_lib.training.executors import MAX_WORKERS, InProcess, on_one_thread, open_executor
from lessons_lib.training.learner import Learner, Original, Outcome, Share, work_on_copy
from lessons_lib.training.loading import stored_network, stored_problem, stored_settings
from lessons_lib.training.models import build_agent, build_network, encoder_of
from lessons_lib.training.settings import ENCODER_SETTINGS, GNN_AGENTS, Settings, settings_for, warm_start_for


class Run:
    """A training run. `agent` acts with the current weights, and `history` has one record per iteration."""

    def __init__(self, problem: Problem, settings: Settings, command: str = "") -> None:
        if settings.value_scale is None:
            discounted = copy.copy(problem)
            discounted.discount = settings.discount
            settings = settings.replace(value_scale=random_play_scale(discounted, np.random.default_rng(0)))
        nodes = settings.budget[1] + 1 if settings.agent in GNN_AGENTS else settings.replay
        kept = settings.envs * settings.steps * nodes * (4 * problem.observation_size + 4 * problem.num_actions + 200)
        if kept > 2 * MAX_BYTES:
            raise InputError(f"one iteration would hold {kept / 2**30:,.0f} GB; lower the budget, envs or steps")
        self.problem, self.settings, self.command = problem, settings, command
        self.network = build_network(problem, settings)
        self.agent = build_agent(problem, settings, self.network)
        self.history: list[dict[str, Any]] = []
        #: The wall time that the last iteration, or its slowest share, spent on collecting.
        self.collecting_seconds = 0.0
        # This checks the search's constants, and keeps compilation off the run's clock.
        self.agent.act(problem.instances(1, split="train"), 1, explore=True)
        self._enter_phase(warm_start_for(problem, settings) if settings.warm_start else None)

    def _enter_phase(self, warm_start: Settings | None) -> None:
        """Start that model-free warm start, or else the agent's own training, with new episodes and a new optimizer."""
        self.warming, self.phase = warm_start is not None, warm_start or self.settings
        self.learner = Learner(self.problem, self.phase, self.network)
        self.episodes = start_episodes(self.problem, self.phase.envs, self.phase.budget, self._rng(0))
        self.replay: deque[Experience] = deque(maxlen=self.phase.replay - 1)

    def _rng(self, purpose: int) -> np.random.Generator:
        """Randomness depends on the seed and the iteration alone, so a resumed run needs no generator's state."""
        return np.random.default_rng([self.settings.seed, 100 + purpose, len(self.history)])

    def total(self, key: str) -> float:
        """The `seconds`, `steps` or `transitions` used so far."""
        return float(self.history[-1][key]) if self.history else 0

    @property
    def progress(self) -> float:
        """From 0 at the start to 1 or more when the run is over."""
        if self.settings.iterations is not None:
            return len(self.history) / self.settings.iterations
        return self.total("seconds") / self.settings.seconds

    def iterate(self, executor: Executor | None = None, workers: int = 1) -> dict[str, Any]:
        """Collect one batch and learn from it, in `workers` shares on `executor`. Return the new history record."""
        clock = time.perf_counter if self.settings.clock == "wall" else time.process_time
        started, warm_start = clock(), self.settings.warm_start
        is_last = len(self.history) + 1 == self.settings.iterations  # However short a run, the agent itself trains.
        if self.warming and (self.progress >= warm_start or is_last):
            self._enter_phase(None)
        begin, end = (0.0, warm_start) if self.warming else (warm_start, 1.0)
        left = float(np.clip((end - self.progress) / max(end - begin, 1e-9), 0, 1)) if self.phase.anneal else 1.0
        rates = [left * rate for rate in self.learner.full_rates]
        seeds = self._rng(1).integers(2**62, size=min(workers, self.phase.envs)).tolist()
        whole = Share(self.episodes, seeds[0], list(self.replay), rates, self._rng(2))
        outcome = self._in_shares(whole, seeds, executor) if executor or workers > 1 else self.learner.work(whole)
        self.episodes, batch, losses, self.collecting_seconds, cpu_seconds = outcome
        if self.learner.replays:
            self.replay.append(batch)
        elsewhere = cpu_seconds if executor and self.settings.clock == "cpu" else 0

        record = {
            "seconds": round(self.total("seconds") + clock() - started + elsewhere, 4),
            "steps": int(self.total("steps")) + len(batch.actions),
            "transitions": int(self.total("transitions") + batch.calls.sum()) + len(batch.actions),
            "warm_start": self.warming,
            "mean_return": float(batch.finished.mean()) if len(batch.finished) else None,
            **{name: float(f"{value:.4g}") for name, value in losses.items()},
        }
        self.history.append(record)
        return record

    def _in_shares(self, whole: Share, seeds: list[int], executor: Executor | None) -> Outcome:
        learner = self.learner
        original = Original(learner.name, self.problem, self.settings, self.phase, learner.state())
        jobs = [work_on_copy] * len(seeds), [original] * len(seeds), learner.divide(whole, seeds)
        outcomes, states = zip(*(executor or InProcess()).map(on_one_thread, *jobs), strict=True)
        episodes, batches, reports, collecting_seconds, cpu_seconds = zip(*outcomes, strict=True)
        batch = merge(batches)
        if learner.can_share_update(len(seeds)):
            learner.load_state(sum(states[1:], states[0]) / len(states))
            losses = {name: float(np.mean([report[name] for report in reports])) for name in reports[0]}
        else:
            losses = learner.learn(batch, whole)
        joined = Episodes(*map(np.concatenate, zip(*episodes, strict=True)))
        return Outcome(joined, batch, losses, max(collecting_seconds), sum(cpu_seconds))

    def checkpoint(self, resumable: bool = True) -> Checkpoint:
        """The run as it stands. If not `resumable`, it leaves out the optimizer and the history, and is smaller."""
        record = {
            "command": self.command,
            "problem": {"name": self.problem.name, "options": self.problem.options(), "noise": self.problem.noise},
            "settings": dataclasses.asdict(self.settings),
            "iterations": len(self.history),
            "history": self.history if resumable else self.history[-1:],
        }
        groups = {"network": self.network.state_dict()}
        if resumable:
            # They come from the defaults, which a later release may change.
            record["warm_start_settings"] = dataclasses.asdict(self.phase) if self.warming else None
            groups["optimizer"] = self.learner.optimizer.state_dict()
            groups["episodes"] = {name: torch.from_numpy(array) for name, array in self.episodes._asdict().items()}
            for age, batch in enumerate(self.replay):
                groups[f"replay{age}"] = {str(index): torch.tensor(array) for index, array in enumerate(batch[:-1])}
        return Checkpoint.of(record, **groups)

    def save(self, folder: str | Path, resumable: bool = True) -> None:
        self.checkpoint(resumable).save(Path(folder))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go back to where this run was when `checkpoint` was saved."""
        if not checkpoint.group("optimizer"):
            raise InputError("that checkpoint holds only a network, so it cannot be resumed; start from it instead")
        stored_network(checkpoint, self.problem, self.network)
        self.history, self.command = checkpoint.record["history"], checkpoint.record["command"]
        warm_start = checkpoint.record["warm_start_settings"]
        self._enter_phase(warm_start and Settings("").replace(**warm_start))
        self.learner.optimizer.load_state_dict(checkpoint.group("optimizer"))
        self.episodes = Episodes(**{name: tensor.numpy() for name, tensor in checkpoint.group("episodes").items()})
        for stored in itertools.takewhile(bool, (checkpoint.group(f"replay{age}") for age in itertools.count())):
            self.replay.append(Experience._make([*(stored[str(index)].numpy() for index in range(len(stored))), None]))


def _resumed(folder: Path, problem: str | Problem, noise: float | None, options: Any, given: dict[str, Any]) -> Run:
    """The run in `folder`. It can be made longer or shorter, and nothing else about it can change."""
    checkpoint = load_checkpoint(folder)
    stored, problem = stored_settings(checkpoint), stored_problem(checkpoint, problem, noise, **options)
    settings = stored.replace(**({"iterations": None} if "seconds" in given else {}) | given)
    before = checkpoint.record["problem"] | dataclasses.asdict(stored)
    now = {"options": problem.options(), "noise": problem.noise} | dataclasses.asdict(settings)
    for name, value in now.items():
        if name not in ("seconds", "iterations", "clock") and value != before[name]:
            raise InputError(f"the run in {folder} has {name} {before[name]}, so it cannot be resumed with {value}")
    run = Run(problem, settings)
    run.restore(checkpoint)
    return run


def _started_from(source: str | Path | Checkpoint, problem: Problem, settings: Settings, command: str) -> Run:
    """A new run whose encoder is that of a checkpoint, in place of a warm start."""
    checkpoint = source if isinstance(source, Checkpoint) else load_checkpoint(source)
    encoder, stored = encoder_of(stored_network(checkpoint, problem)), stored_settings(checkpoint)
    shared = {name: getattr(stored, name) for name in ENCODER_SETTINGS}
    origin = f"{checkpoint.record['command']}; " if checkpoint.record["command"] else ""
    run = Run(problem, settings.replace(warm_start=0.0, **shared), origin + command)
    encoder_of(run.network).load_state_dict(encoder.state_dict())
    return run


def train(
    problem: str | Problem,
    agent: str | None = None,
    *,
    noise: float | None = None,
    options: dict[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    start_from: str | Path | Checkpoint | None = None,
    save_every: float = 10.0,
    callback: Callable[[Run], bool | None] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
    command: str = "",
    **overrides: Any,
) -> Run:
    """Train an agent, by default the GNN policy, and return the finished run.

    `overrides` are `Settings` by name, such as `budget=32`, `budget=(8, 64)`, `seconds=60`, `seed=1` or
    `preset="paper"`. With `out`, a checkpoint is saved there every `save_every` seconds, and `resume` goes on from it.
    `callback` sees the run after each iteration, off the run's clock, and stops it by returning True. Each iteration
    is shared among `workers` processes, which are local or on the Dask cluster at `scheduler`.
    """
    folder = None if out is None else Path(out)
    require_number("save_every", save_every, 0)
    require_whole("workers", workers, 1, MAX_WORKERS)
    if resume:
        if folder is None:
            raise InputError("give the folder of the run to resume")
        named = {"agent": agent.strip().lower()} if agent else {}
        run = _resumed(folder, problem, noise, options or {}, named | overrides)
        if command and {"seconds", "iterations"} & overrides.keys():
            run.command += f"; {command}"  # The first command alone no longer repeats the run.
    elif folder is not None and (folder / INDEX).exists():
        raise InputError(f"{folder} already holds a checkpoint; resume it, or choose another folder")
    else:
        problem = make_problem(problem, noise, **options or {})
        settings = settings_for(problem, agent or "gnn", **overrides)
        run = _started_from(start_from, problem, settings, command) if start_from else Run(problem, settings, command)
        if folder is not None:
            run.save(folder)

    saved, description = time.monotonic(), f"{run.settings.agent} on {run.problem.name}"
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with (
        open_executor(workers, scheduler) as executor,
        progress_bar(1.0, description, progress, initial=min(run.progress, 1.0), bar_format=layout) as bar,
    ):
        stopped = run.progress >= 1
        while not stopped:
            try:
                record = run.iterate(executor if workers > 1 or scheduler else None, workers)
                stopped = bool(callback and callback(run)) or run.progress >= 1
                if folder is not None and (stopped or time.monotonic() - saved >= save_every):
                    run.save(folder)
                    saved = time.monotonic()
            except FloatingPointError as error:
                kept = f"; the last good checkpoint is in {folder}" if folder else ""
                raise FloatingPointError(f"training stopped because {error}{kept}") from None
            if record["mean_return"] is not None:
                bar.set_postfix_str(f"return {record['mean_return']:.4g}", refresh=False)
            bar.update(min(run.progress, 1.0) - bar.n)
    return run
