"""Record a small PyTorch function as a list of row-by-row steps that compiled code can run.

A call into PyTorch costs tens of microseconds, and a search makes one for every node. So a network of dense layers
and elementwise operations is called once with stand-ins for its inputs, which note what is done to them. The network
stays the only definition of its own arithmetic, and `search.dense` runs the notes on its current weights.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

#: The kinds of step. Those from SIGMOID on act on each column separately.
LINEAR, LINEAR_RELU, COPY, SIGMOID, TANH, RELU, ADD, SUBTRACT, MULTIPLY, SCALE = range(10)
#: Columns are handed out in blocks of this many, the width that the compiled code computes at once.
BLOCK = 32
#: The most inputs and outputs that a function can have.
MAX_PORTS = 8


class NotDense(TypeError):
    """The function does something other than dense layers and elementwise arithmetic."""


class Program(NamedTuple):
    """Traced functions with their weights and working memory. A value is a range of columns in `memory`."""

    steps: np.ndarray  # [steps, 7]: kind, result column, its width, two argument columns, input width, first weight
    entries: np.ndarray  # [functions, 2 + MAX_PORTS]: first step, end step, the columns of each input, then output
    sources: np.ndarray  # [steps, 2]: where PyTorch keeps a step's weight and bias, 0 for none
    weights: np.ndarray  # [size]: those weights, laid out for speed
    memory: np.ndarray  # [rows, columns]


def _padded(width: int) -> int:
    return -(-width // BLOCK) * BLOCK


class _Value:
    """Stands in for a [rows, width] tensor."""

    def __init__(self, trace: "Trace", column: int, width: int) -> None:
        self.trace, self.column, self.width = trace, column, width

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), options: Any = None) -> "_Value":
        value = arguments[0]
        if function is torch.cat and (options or {}).get("dim") in (1, -1):
            return _concatenate(value)
        if isinstance(value, _Value) and function is functional.linear and not options:
            return value.trace.record(LINEAR, len(arguments[1]), value, parameters=arguments[1:])
        if isinstance(value, _Value) and function in _ACTIVATIONS:
            return value.trace.record(_ACTIVATIONS[function], value.width, value)
        raise NotDense(function)

    def _combine(self, kind: int, other: object) -> "_Value":
        if not isinstance(other, _Value) or other.width != self.width:
            raise NotDense("broadcasting")
        return self.trace.record(kind, self.width, self, other)

    def __add__(self, other: object) -> "_Value":
        return self._combine(ADD, other)

    def __sub__(self, other: object) -> "_Value":
        return self._combine(SUBTRACT, other)

    def __mul__(self, other: object) -> "_Value":
        if isinstance(other, int | float):
            return self.trace.record(SCALE, self.width, self, parameters=[torch.tensor([[float(other)]])])
        return self._combine(MULTIPLY, other)

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> "_Value":
        match index:
            case (slice(start=None, stop=None, step=None), slice(step=None) as columns):
                kept = range(self.width)[columns]
                return _Value(self.trace, self.column + kept.start, len(kept))
            case (slice(start=None, stop=None, step=None), int(column)):
                return _Value(self.trace, self.column + range(self.width)[column], 1)
        raise NotDense("indexing")

    def chunk(self, chunks: int, dim: int) -> list["_Value"]:
        if dim not in (1, -1) or self.width % chunks:
            raise NotDense("uneven chunks")
        width = self.width // chunks
        return [self[:, start : start + width] for start in range(0, self.width, width)]

    def __getattr__(self, name: str) -> Any:
        raise NotDense(name)


_ACTIVATIONS = {torch.relu: RELU, functional.relu: RELU, torch.sigmoid: SIGMOID, torch.tanh: TANH}


def _concatenate(parts: Sequence[_Value]) -> _Value:
    trace = parts[0].trace
    whole = trace.allocate(sum(part.width for part in parts))
    column = whole.column
    for part in parts:
        trace.record(COPY, part.width, part, into=_Value(trace, column, part.width))
        column += part.width
    return whole


class Trace:
    """The recording of one or more functions, each given with the widths of its inputs.

    Raises `TypeError` if a function cannot be recorded.
    """

    def __init__(self, *functions: tuple[Callable[..., Any], Sequence[int]]) -> None:
        self._steps: list[list[int]] = []
        self._parameters: list[Sequence[torch.Tensor | None]] = []
        self._results: list[_Value] = []
        self._reads: list[_Value] = []
        self._columns = self._weights = 0
        self._entries = np.zeros((len(functions), 2 + MAX_PORTS), np.int64)
        #: The width of each output of each function.
        self.output_widths = []
        for entry, (function, widths) in zip(self._entries, functions, strict=True):
            first_step, inputs = len(self._steps), [self.allocate(width) for width in widths]
            result = function(*inputs)
            outputs = list(result) if isinstance(result, tuple) else [result]
            if not all(isinstance(output, _Value) for output in outputs):
                raise NotDense("an output that does not depend on the input")
            self._reads += outputs
            ports = [value.column for value in inputs + outputs]
            entry[: 2 + len(ports)] = first_step, len(self._steps), *ports
            self.output_widths.append([output.width for output in outputs])
        self._fuse_relus()
        self._step_table = np.array(self._steps, np.int64).reshape(-1, 7)

    def allocate(self, width: int) -> _Value:
        self._columns += _padded(width)
        return _Value(self, self._columns - _padded(width), width)

    def record(
        self,
        kind: int,
        width: int,
        *arguments: _Value,
        parameters: Sequence[torch.Tensor | None] = (),
        into: _Value | None = None,
    ) -> _Value:
        for tensor in parameters:
            if tensor is not None and not (tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous()):
                raise NotDense("weights that are not plain float32")
            if tensor is not None and kind == LINEAR and not isinstance(tensor, torch.nn.Parameter):
                raise NotDense("weights that are computed on each call")
        if kind == LINEAR and (weight := parameters[0]) is not None and weight.shape[1] != arguments[0].width:
            raise NotDense("a layer of the wrong width")
        result = into or self.allocate(width)
        first, last = arguments[0], arguments[-1]
        self._steps.append([kind, result.column, width, first.column, last.column, first.width, self._weights])
        self._parameters.append([*parameters, None, None][:2])
        self._results.append(result)
        self._reads += arguments
        if parameters:
            self._weights += (first.width + 1) * _padded(width)
        return result

    def _fuse_relus(self) -> None:
        """Let a layer apply the ReLU that follows it, when nothing else reads the layer's output."""
        for layer, after, result in zip(self._steps, self._steps[1:], self._results, strict=False):
            readers = (read for read in self._reads if 0 <= read.column - result.column < result.width)
            if (layer[0], after[0]) == (LINEAR, RELU) and list(readers) == [result] and after[3] == result.column:
                layer[:2] = LINEAR_RELU, after[1]
                after[2] = 0

    @property
    def parameters(self) -> Sequence[Sequence[torch.Tensor | None]]:
        """Each step's weight and bias."""
        return self._parameters

    def program(self, rows: int) -> Program:
        """Fresh memory for `rows` rows at a time. `search.dense.load_weights` fills in the weights."""
        sources = [0 if tensor is None else tensor.data_ptr() for pair in self._parameters for tensor in pair]
        # A spare half block lets the last value be read in whole blocks, and keeps rows from sharing cache sets.
        columns = self._columns + BLOCK + BLOCK // 2
        floats = np.zeros(rows * columns + BLOCK, np.float32)
        first = -floats.ctypes.data % 64 // 4  # A block that straddles cache lines is slower to load and store.
        memory = floats[first : first + rows * columns].reshape(rows, columns)
        weights = np.empty(self._weights + BLOCK, np.float32)
        return Program(self._step_table, self._entries, np.array(sources, np.int64).reshape(-1, 2), weights, memory)
