"""`GraphPolicy.sweep` and its gradient in compiled code, running the policy's own functions as they were traced.

PyTorch writes every intermediate value of a level out to memory and keeps it for the backward pass. Here a few nodes
at a time go through the whole network while they are in the cache, and the backward pass computes their values again.
"""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lessons_lib.compiled import inline_kernel, lean_kernel
from lessons_lib.graphnet.forest import Forest, Levels
from lessons_lib.problems.rules import Pointer
from lessons_lib.search.backward import (
    TILE_ROWS,
    Gradients,
    dense_layers,
    pruned,
    run_backward,
    slope_at,
    zero_gradients,
)
from lessons_lib.search.dense import copy, exp, load_weights, port, run
from lessons_lib.search.tracing import Program, Trace
from lessons_lib.search.tree import NONE

if TYPE_CHECKING:
    from lessons_lib.graphnet.policy import GraphPolicy

#: The inputs and then the outputs of the one function that is traced.
AGGREGATE, FEATURES, EDGE, ALIVE, HIDDEN, MESSAGE, LOGITS = range(7)
#: How many nodes go through the network together.
ROWS = 8 * TILE_ROWS


class Sweep(NamedTuple):
    """A forest's n nodes, and the attention over each node's children, which is in the order of `Levels`."""

    features: np.ndarray  # [n, F] embeddings or observations
    edge: np.ndarray  # [n, edge features]
    terminal: np.ndarray  # [n]
    aggregate: np.ndarray  # [n, H] the weighted mean of the messages
    fork: np.ndarray  # [n] the row below of a node with several children; NONE elsewhere, where no softmax is needed
    top: np.ndarray  # [forks, H] the largest logit
    total: np.ndarray  # [forks, H] the sum of exp(logit - top)


def compiled_sweep(
    policy: "GraphPolicy", forest: Forest, features: Tensor, encode: bool = False
) -> tuple[Tensor, Tensor] | None:
    """The roots' h and their children's messages, or None if the policy cannot be traced.

    `features` [n, F] are the nodes' embeddings or, with `encode`, the observations that the encoder makes them from.
    """

    def node(aggregate: Tensor, features: Tensor, edge: Tensor, alive: Tensor) -> tuple[Tensor, ...]:
        hidden = policy.update(aggregate, policy.encoder(features)[2] * alive if encode else features)
        return hidden, *policy.send(hidden, edge)

    if not len(features) == len(forest.edge) == len(forest.terminal) == len(forest.up):
        raise ValueError(f"each of the forest's {len(forest.up)} nodes needs one row of features and one edge")
    try:
        trace = Trace((node, [policy.width, features.shape[1], forest.edge.shape[1], policy.width]))
    except TypeError:
        return None
    if trace.output_widths != [[policy.width] * 3]:
        return None
    program = trace.program(ROWS)
    program = pruned(program, program.entries[0, 2:][[HIDDEN, MESSAGE, LOGITS]], policy.width)
    layers = list(itertools.compress(trace.parameters, dense_layers(program)))
    weights, biases = ([layer[part] for layer in layers] for part in (0, 1))
    outputs = _Differentiable.apply(trace, program, forest, features, *weights, *biases)
    return outputs[: len(forest.sizes)], outputs[len(forest.sizes) :]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, trace: Trace, program: Program, forest: Forest, features: Tensor, *parameters: Tensor
    ) -> Tensor:
        levels, width = forest.levels(), trace.output_widths[0][0]
        inputs = [np.ascontiguousarray(array, np.float32) for array in (features.detach().numpy(), forest.edge)]
        forks = np.bincount(levels.parents[levels.starts[1] :], minlength=len(features)) > 1
        aggregate, softmax = np.zeros((len(forks), width), np.float32), np.zeros((2, forks.sum(), width), np.float32)
        sweep = Sweep._make([*inputs, forest.terminal, aggregate, np.where(forks, forks.cumsum() - 1, NONE), *softmax])
        outputs = np.empty((levels.starts[:3][-1], width), np.float32)  # For the first two levels.
        _upward(program, levels, sweep, outputs)
        context.state = trace, program, levels, sweep  # The program points into the trace's constants.
        context.save_for_backward(features, *parameters)  # So PyTorch objects if they change before `backward`.
        return torch.from_numpy(outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (_, program, levels, sweep), (_, *parameters) = context.state, context.saved_tensors
        gradients = zero_gradients(program, parameters[: len(parameters) // 2])
        wanted = gradients.wanted[program.entries[0, 2 + FEATURES]] = context.needs_input_grad[3]
        of_aggregate, of_features = np.empty_like(sweep.aggregate), np.empty_like(sweep.features)
        _downward(program, gradients, levels, sweep, of_outputs.contiguous().numpy(), of_aggregate, of_features)
        of_parameters = [*torch.from_numpy(gradients.of_weights).mT, *torch.from_numpy(gradients.of_biases)]
        unpadded = (
            None if parameter is None else padded[tuple(map(slice, parameter.shape))]
            for parameter, padded in zip(parameters, of_parameters, strict=True)
        )
        return None, None, None, torch.from_numpy(of_features) if wanted else None, *unpadded


@inline_kernel
def _run_nodes(program: Program, levels: Levels, sweep: Sweep, first: int, rows: int) -> None:
    """Run the network at some nodes of one level, whose children have all been heard."""
    width = sweep.aggregate.shape[1]
    for row in range(rows):
        node = levels.nodes[first + row]
        copy(sweep.aggregate[first + row], port(program, 0, AGGREGATE, row), width)
        copy(sweep.features[node], port(program, 0, FEATURES, row), sweep.features.shape[1])
        edge, alive, is_alive = port(program, 0, EDGE, row), port(program, 0, ALIVE, row), not sweep.terminal[node]
        for feature in range(sweep.edge.shape[1]):
            edge[feature] = sweep.edge[node, feature] if first >= levels.starts[1] else 0  # A root has no edge.
        for channel in range(width):
            alive[channel] = is_alive
    run(program, 0, rows)


@inline_kernel
def _hear(sweep: Sweep, parent: int, message: Pointer, logits: Pointer) -> None:
    """Fold one more message into a running softmax (Milakov and Gimelshein 2018)."""
    aggregate, fork = sweep.aggregate[parent], sweep.fork[parent]
    if fork == NONE:
        copy(message, aggregate, len(aggregate))
        return
    top, total = sweep.top[fork], sweep.total[fork]
    if total[0] == 0:
        copy(logits, top, len(top))
    for channel in range(len(aggregate)):
        highest = max(top[channel], logits[channel])
        weight = exp(logits[channel] - highest)
        top[channel], total[channel] = highest, total[channel] * exp(top[channel] - highest) + weight
        aggregate[channel] += weight / total[channel] * (message[channel] - aggregate[channel])


@lean_kernel
def _upward(program: Program, levels: Levels, sweep: Sweep, outputs: np.ndarray) -> None:
    """From the leaves to the roots."""
    width = sweep.aggregate.shape[1]
    load_weights(program)
    for depth in range(len(levels.starts) - 2, -1, -1):
        for first in range(levels.starts[depth], levels.starts[depth + 1], ROWS):
            rows = min(ROWS, levels.starts[depth + 1] - first)
            _run_nodes(program, levels, sweep, first, rows)
            for row in range(rows):
                message, logits = port(program, 0, MESSAGE, row), port(program, 0, LOGITS, row)
                if depth <= 1:
                    copy(message if depth else port(program, 0, HIDDEN, row), outputs[first + row], width)
                if depth:
                    _hear(sweep, levels.parents[first + row], message, logits)


@lean_kernel
def _downward(
    program: Program,
    gradients: Gradients,
    levels: Levels,
    sweep: Sweep,
    of_outputs: np.ndarray,
    of_aggregate: np.ndarray,
    of_features: np.ndarray,
) -> None:
    """From the roots to the leaves. For a = Σ w m, where w is a softmax: dm = w da and dlogit = (m - a) dm."""
    width = sweep.aggregate.shape[1]
    for depth in range(len(levels.starts) - 1):
        for first in range(levels.starts[depth], levels.starts[depth + 1], ROWS):
            rows = min(ROWS, levels.starts[depth + 1] - first)
            _run_nodes(program, levels, sweep, first, rows)
            for row in range(rows):
                slopes = gradients.memory[row]
                for column in range(len(slopes)):
                    slopes[column] = 0
                of_message = slope_at(program, gradients, 0, MESSAGE, row)
                if depth <= 1:
                    of_output = of_message if depth else slope_at(program, gradients, 0, HIDDEN, row)
                    copy(of_outputs[first + row], of_output, width)
                if depth == 0:
                    continue
                message, logits = port(program, 0, MESSAGE, row), port(program, 0, LOGITS, row)
                parent, of_logits = levels.parents[first + row], slope_at(program, gradients, 0, LOGITS, row)
                aggregate, of_mean, fork = sweep.aggregate[parent], of_aggregate[parent], sweep.fork[parent]
                if fork == NONE:
                    for channel in range(width):
                        of_message[channel] += of_mean[channel]
                    continue
                top, total = sweep.top[fork], sweep.total[fork]
                for channel in range(width):
                    share = exp(logits[channel] - top[channel]) / total[channel] * of_mean[channel]
                    of_message[channel] += share
                    of_logits[channel] += share * (message[channel] - aggregate[channel])
            run_backward(program, gradients, 0, rows)
            for row in range(rows):
                copy(slope_at(program, gradients, 0, AGGREGATE, row), of_aggregate[first + row], width)
                if gradients.wanted[program.entries[0, 2 + FEATURES]]:
                    of_node = of_features[levels.nodes[first + row]]
                    copy(slope_at(program, gradients, 0, FEATURES, row), of_node, len(of_node))
