"""`train`: start or resume a run, and iterate it to its end, with checkpoints, progress and workers."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lessons_lib.errors import InputError, require_number, require_whole
from lessons_lib.folders import sole_writer
from lessons_lib.problems.catalogue import make_problem
from lessons_lib.problems.problem import Problem
from lessons_lib.progress import progress_bar
from lessons_lib.storage import INDEX
from lessons_lib.training.checkpoints import Checkpoint, load_checkpoint
from lessons_lib.training.executors import MAX_WORKERS, open_executor
from lessons_lib.training.loading import encoder_alone, stored_network, stored_problem, stored_settings
from lessons_lib.training.networks import encoder_of
from lessons_lib.training.recipes import default_agent, own_code_among, recipe_for, settings_for
from lessons_lib.training.run import Run
from lessons_lib.training.settings import ENCODER_SETTINGS, Settings


def _resumed(folder: Path, checkpoint: Checkpoint, problem: Problem, given: dict[str, Any]) -> Run:
    """The run in `folder`. It can be made longer or shorter, and nothing else about it can change."""
    own_code = own_code_among(given)
    stored = stored_settings(checkpoint, **own_code)
    if given.get("agent", stored.agent) != stored.agent:
        raise InputError(f"the run in {folder} holds the {stored.agent} agent, not {given['agent']}")
    run = Run(problem, stored.replace(**({"iterations": None} if "seconds" in given else {}) | given))
    before = checkpoint.record["problem"] | stored.record()
    before |= {name: checkpoint.record["settings"].get(name) for name in own_code}
    for name, value in (run.problem_record() | run.settings.record()).items():
        if name in ("seconds", "iterations", "clock") or value == before.get(name, value):
            continue
        if name == "fingerprint" or name in own_code:
            edited = f"your {name}" if name in own_code else f"the code or data of {problem.name}"
            raise InputError(f"{edited} has changed since the run in {folder} began; start a new run from it instead")
        raise InputError(f"the run in {folder} has {name} {before[name]}, so it cannot be resumed with {value}")
    run.restore(checkpoint)
    return run


def new_run(problem: Problem, settings: Settings, start: Checkpoint | None = None, command: str = "") -> Run:
    """A run that has done no iteration. With `start`, it has that checkpoint's encoder in place of a warm start."""
    if start is None:
        return Run(problem, settings, command)
    start = encoder_alone(start)
    stored = stored_settings(start, **own_code_among({"encoder": settings.encoder}))
    encoder = stored_network(start, problem, stored)
    origin = f"{start.record['command']}; " if start.record["command"] else ""
    shared = {name: getattr(stored, name) for name in ENCODER_SETTINGS}
    run = Run(problem, settings.replace(warm_start=0.0, **shared), origin + command)
    if encoder_of(run.network).state_dict().keys() != encoder.state_dict().keys():
        raise InputError(f"{settings.agent} cannot start from that checkpoint: its network has other parts")
    encoder_of(run.network).load_state_dict(encoder.state_dict())
    return run


def _started(problem: Problem, agent: str, start_from: Any, command: str, overrides: dict[str, Any]) -> Run:
    settings = settings_for(problem, agent, **overrides)
    start = load_checkpoint(start_from) if isinstance(start_from, str | Path) else start_from
    run = new_run(problem, settings, start, command)
    for name in ENCODER_SETTINGS if start else ():
        if name in overrides and getattr(run.settings, name) != getattr(settings, name):
            raise InputError(f"start_from brings its own {name}, {getattr(run.settings, name)}, so leave that out")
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
    """Train an agent, by default `gnn`, and return the finished run.

    `overrides` are the agent's settings by name, such as `budget=32`, `budget=(8, 64)`, `seconds=60`, `seed=1`,
    `preset="paper"`, `encoder=make` or `rule=MyRule`.

    With `out`, a checkpoint is saved there every `save_every` seconds, and `resume` goes on from it. `callback` sees
    the run after each iteration, off the run's clock, and stops it by returning True. Each iteration is shared among
    `workers` processes, which are local or on the Dask cluster at `scheduler`.
    """
    folder = None if out is None else Path(out)
    require_number("save_every", save_every, 0)
    require_whole("workers", workers, 1, MAX_WORKERS)
    if not resume:
        problem = make_problem(problem, noise, **options or {})
        run = _started(problem, agent or default_agent(overrides), start_from, command, overrides)
    elif folder is None:
        raise InputError("give the folder of the run to resume")
    elif not folder.is_dir():
        raise InputError(f"no checkpoint in {folder}: there is no such folder")
    with sole_writer(folder):
        if folder is not None and resume:
            checkpoint = load_checkpoint(folder)
            problem = stored_problem(checkpoint, problem, noise, **options or {})
            # `gnn` is the name of `gnn-designed` in format 1, and with the paper's preset.
            is_named = agent and (agent, checkpoint.record["settings"]["agent"]) != ("gnn", "gnn-designed")
            named = {"agent": recipe_for(str(agent)).name} if is_named else {}
            run = _resumed(folder, checkpoint, problem, named | overrides)
            if command and {"seconds", "iterations"} & overrides.keys():
                run.command += f"; {command}"  # The first command alone no longer repeats the run.
        elif folder is not None:
            if (folder / INDEX).exists():
                raise InputError(f"{folder} already holds a checkpoint; resume it, or choose another folder")
            run.save(folder)
        _finish(run, folder, save_every, callback, workers, scheduler, progress)
    return run


def latest_return(history: list[dict[str, Any]], recent: int = 30) -> str:
    """What the progress bar says of a run. An old return would mislead: on CartPole it is that of the last failure."""
    if returns := [record["mean_return"] for record in history[-recent:] if record["mean_return"] is not None]:
        return f"return {returns[-1]:.4g}"
    return "no episode ended lately" if any(record["mean_return"] is not None for record in history) else ""


def _finish(
    run: Run,
    folder: Path | None,
    save_every: float,
    callback: Callable[[Run], bool | None] | None,
    workers: int,
    scheduler: str | None,
    progress: bool,
) -> None:
    saved, description = time.monotonic(), f"{run.settings.agent} on {run.problem.name}"
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with (
        open_executor(workers, scheduler) as executor,
        progress_bar(1.0, description, progress, initial=min(run.progress, 1.0), bar_format=layout) as bar,
    ):
        stopped = run.progress >= 1
        while not stopped:
            try:
                run.iterate(executor if workers > 1 or scheduler else None, workers)
                stopped = bool(callback and callback(run)) or run.progress >= 1
                if folder is not None and (stopped or time.monotonic() - saved >= save_every):
                    run.save(folder)
                    saved = time.monotonic()
            except FloatingPointError as error:
                kept = f"; the last good checkpoint is in {folder}" if folder else ""
                raise FloatingPointError(f"training stopped because {error}{kept}") from None
            bar.set_postfix_str(latest_return(run.history), refresh=False)
            bar.update(min(run.progress, 1.0) - bar.n)
