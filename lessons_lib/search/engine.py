"""Check the arguments of a search, give it memory, and drive the compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from lessons_lib.errors import InputError, require_whole
from lessons_lib.problems.problem import MAX_SEED, Problem
from lessons_lib.search import loop
from lessons_lib.search.learned import Activations, empty_activations
from lessons_lib.search.plan import Plan
from lessons_lib.search.tracing import Trace
from lessons_lib.search.tree import NODE_FIELDS, NONE, Trees, empty_trees

MAX_BUDGET = 1_000_000
#: One call refuses to build trees larger than this.
MAX_BYTES = 4 * 2**30
#: Trees are searched a block at a time: few enough to stay in cache, or enough to make a PyTorch call worth its cost.
TRACED_BLOCK, PYTORCH_BLOCK = 64, 512
#: PyTorch evaluates fewer rows than this on one thread. Waiting for a second, busy core can take ten times as long.
THREADED_ROWS = 64
NOT_FINITE_MESSAGE = "the network returned NaN or infinity during search"

#: Maps observations [rows, observation_size] to logits [rows, actions], values [rows] and, for a GNN, embeddings.
Network = Callable[[torch.Tensor], tuple[torch.Tensor, ...]]

_NO_PROGRAM = Trace((lambda nothing: nothing, [1])).program(1)
_NO_ACTIVATIONS = empty_activations(0, 0, 0, 0)
_NO_NOISE, _NO_WEIGHTS = np.zeros((0, 0)), np.zeros(0)


class Evaluator:
    """A network, ready for the loop: traced if it is made of dense layers, and otherwise called in PyTorch."""

    def __init__(self, network: Network, problem: Problem, embedding_size: int = 0) -> None:
        self.network = network
        self.widths = [problem.observation_size, problem.num_actions, 1, embedding_size][: 4 if embedding_size else 3]
        try:
            self.trace = Trace((network, self.widths[:1]))
            self.is_traced = self.trace.output_widths[0][: len(self.widths) - 1] == self.widths[1:]
        except TypeError:
            self.is_traced = False
        if not self.is_traced:
            self.trace = Trace((lambda *ports: (), self.widths))

    def call_pytorch(self, memory: np.ndarray, columns: np.ndarray) -> None:
        """Evaluate the rows of `memory`, whose input and outputs start at `columns`."""
        ports = [memory[:, start : start + width] for start, width in zip(columns, self.widths, strict=False)]
        threads = torch.get_num_threads()
        torch.set_num_threads(threads if len(memory) >= THREADED_ROWS else 1)
        try:
            with torch.inference_mode():
                outputs = self.network(torch.from_numpy(ports[0].copy()))
        finally:
            torch.set_num_threads(threads)
        if [output.numel() for output in outputs[: len(ports) - 1]] != [port.size for port in ports[1:]]:
            shapes = [list(output.shape) for output in outputs]
            raise InputError(
                f"the network must return {self.widths[1]} logits and a value per row, not shapes {shapes}"
            )
        for port, output in zip(ports[1:], outputs, strict=False):
            port[:] = output.numpy().reshape(port.shape)


class Outcome(NamedTuple):
    actions: np.ndarray  # [B]
    policy: np.ndarray  # [B, A]
    trees: Trees
    activations: Activations


def bytes_per_node(problem: Problem, channels: int = 0) -> int:
    return 8 * problem.state_size + 12 * problem.num_actions + 100 + (16 * channels + 100 if channels else 0)


def checked_budgets(budget: Any, batch: int) -> tuple[np.ndarray, int]:
    """One budget per tree, and the largest of them."""
    if not isinstance(budget, np.ndarray):
        return np.full(batch, require_whole("budget", budget, 0, MAX_BUDGET)), int(budget)
    if budget.shape != (batch,):
        raise InputError(f"give one budget, or one for each of the {batch} states")
    require_whole("budget", budget.min().item(), 0, MAX_BUDGET)
    return budget.astype(np.int64), require_whole("budget", budget.max().item(), 0, MAX_BUDGET)


def run_search(
    problem: Problem,
    plan: Plan,
    states: ArrayLike,
    budget: int | np.ndarray,
    seed: int,
    evaluator: Evaluator | None = None,
    *,
    graph: Trace | None = None,
    root_noise: np.ndarray = _NO_NOISE,
    rollout_weights: np.ndarray = _NO_WEIGHTS,
    start: Trees | None = None,
    keep_observations: bool = False,
) -> Outcome:
    """Grow one tree from each state, or go on growing the trees in `start`."""
    roots = problem.as_states(states)
    batch, actions = require_whole("the number of states", len(roots), 1, 10**8), problem.num_actions
    budgets, largest = checked_budgets(budget, batch)
    seed = require_whole("seed", seed, 0, MAX_SEED)
    nodes = largest + (1 if start is None else start.parent.shape[1])
    channels = evaluator.widths[-1] if evaluator and graph else 0
    if (needed := batch * nodes * bytes_per_node(problem, channels)) > MAX_BYTES:
        raise InputError(
            f"{batch:,} trees of budget {largest:,} need {needed / 2**30:,.0f} GB, and the limit is "
            f"{MAX_BYTES // 2**30} GB; lower the budget or search fewer states at once"
        )
    observed = nodes if keep_observations else 1, problem.observation_size
    trees = empty_trees(batch, nodes, actions, problem.state_size, observed)
    if start is not None:
        _carry_over(start, trees, roots)
    notes = empty_activations(batch, nodes, actions, channels) if graph else _NO_ACTIVATIONS

    block = min(batch, 1 if evaluator is None else TRACED_BLOCK if evaluator.is_traced else PYTORCH_BLOCK)
    lanes = block * plan.parallel
    network = evaluator.trace.program(lanes) if evaluator else _NO_PROGRAM
    job = loop.Job(
        roots,
        budgets,
        root_noise,
        rollout_weights,
        streams=np.empty(batch, np.uint64),
        leaves=np.empty((lanes + 1, 4), np.int64),
        walking=np.empty(lanes, np.int64),
        mask=np.empty(actions, np.uint8),
        scores=np.empty(actions),
        state=np.empty(problem.state_size + 1),
        channels=np.empty((2, channels), np.float32),
        actions=np.empty(batch, np.int64),
        policy=np.empty((batch, actions)),
    )
    job.leaves[0, 0] = NONE
    arguments = trees, notes, job, problem.rules, plan, network, graph.program(1) if graph else _NO_PROGRAM, seed
    for first in range(0, batch, block):
        while True:
            with problem.running_rules():
                status = loop.advance(*arguments, first, min(first + block, batch))
            if status <= loop.FINISHED or evaluator is None:
                break
            evaluator.call_pytorch(network.memory[:status], network.entries[0, 2:])
        if status == loop.NO_LEGAL_ACTION:
            raise InputError(f"cannot search a {problem.name} state with no legal action; is it already finished?")
        if status == loop.NOT_FINITE:
            raise FloatingPointError(NOT_FINITE_MESSAGE)
    return Outcome(job.actions, job.policy, trees, notes)


def _carry_over(start: Trees, trees: Trees, roots: np.ndarray) -> None:
    kept = start.size > 0
    if len(kept) != len(roots) or not np.array_equal(start.states[kept, 0], roots[kept]):
        raise InputError("the trees to reuse do not start at the states to search")
    trees.size[:], trees.bounds[:] = start.size, start.bounds
    for name in NODE_FIELDS:
        getattr(trees, name)[:, : start.parent.shape[1]] = getattr(start, name)
