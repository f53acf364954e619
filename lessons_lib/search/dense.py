"""Run a traced network (see `search.tracing`) inside compiled code."""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lessons_lib.compiled import inline_kernel, lean_kernel, natural
from lessons_lib.problems.rules import Pointer
from lessons_lib.search.tracing import (
    ADD,
    BLOCK,
    COPY,
    LINEAR,
    LINEAR_RELU,
    MULTIPLY,
    RELU,
    SCALE,
    SIGMOID,
    SUBTRACT,
    TANH,
    Program,
)

_FLOAT = ir.FloatType()
_FAST = ("contract",)  # Allows fused multiply-adds.
#: A layer with this many outputs or fewer, such as a head, skips the rest of its block.
_NARROW = 8


def _as_floats(typing_context: Any, address: Any) -> Any:
    """An address as a pointer to float32."""
    pointer = types.CPointer(types.float32)
    return pointer(types.int64), lambda _, builder, __, values: builder.inttoptr(values[0], _FLOAT.as_pointer())


_floats_at: Any = intrinsic(_as_floats)


def _tile(rows: int, outputs: int) -> Any:
    """Make the routine that computes `outputs` outputs of a dense layer for `rows` rows, all held in vector registers.

    It is written with LLVM's portable vectors because the compiler does not find this form in plain loops, and a
    BLAS call costs more than a layer of this size. Every shape of tile adds in the same order, so they round alike.
    """
    lanes = min(outputs, BLOCK)
    vector, zeros = ir.VectorType(_FLOAT, lanes), ir.VectorType(_FLOAT, lanes)(None)
    everywhere = ir.VectorType(ir.IntType(32), lanes)(None)
    cells = list(itertools.product(range(rows), range(outputs // lanes)))

    @intrinsic
    def tile(typing_context: Any, results: Any, inputs: Any, stride: Any, panels: Any, depth: Any, relu: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            results, inputs, stride, panels, depth, relu = values
            whole = depth.type

            def at(address: Any, kind: Any, row: int, row_length: Any, column: Any) -> Any:
                start = builder.inttoptr(address, _FLOAT.as_pointer())
                place = builder.gep(start, [builder.add(builder.mul(whole(row), row_length), column)])
                return builder.bitcast(place, kind.as_pointer())

            def weights(panel: int, index: Any) -> Any:
                panel_length = builder.mul(builder.add(depth, whole(1)), whole(BLOCK))
                return builder.load(at(panels, vector, panel, panel_length, builder.mul(index, whole(BLOCK))), align=4)

            sums = {(row, panel): cgutils.alloca_once_value(builder, weights(panel, depth)) for row, panel in cells}
            with cgutils.for_range(builder, depth) as loop:
                for (row, panel), total in sums.items():
                    number = builder.load(at(inputs, _FLOAT, row, stride, loop.index))
                    first_lane = builder.insert_element(zeros, number, ir.IntType(32)(0))
                    spread = builder.shuffle_vector(first_lane, first_lane, everywhere)
                    product = builder.fmul(spread, weights(panel, loop.index), flags=_FAST)
                    builder.store(builder.fadd(builder.load(total), product, flags=_FAST), total)
            for (row, panel), total in sums.items():
                result = builder.load(total)
                rectified = builder.select(builder.fcmp_ordered("<", result, zeros), zeros, result)
                target = at(results, vector, row, stride, whole(panel * BLOCK))
                builder.store(builder.select(relu, rectified, result), target, align=4)

        return types.void(*[types.int64] * 5, types.boolean), generate

    return tile


# A multiply-add takes several cycles, so a tile should have about eight vectors of sums under way at once.
_tall, _square, _wide, _small = _tile(8, _NARROW), _tile(4, BLOCK), _tile(1, 3 * BLOCK), _tile(1, BLOCK)


@inline_kernel
def _linear(
    results: int, inputs: int, stride: int, weights: int, depth: int, width: int, rows: int, relu: bool
) -> None:
    """Cover a layer's `rows` by `width` outputs with tiles. It takes addresses, and a float32 is 4 bytes long."""
    row = 0
    while row < rows:
        height = 8 if width <= _NARROW and row + 8 <= rows else 4 if row + 4 <= rows else 1
        column = 0
        while column < width:
            tile = results + 4 * (row * stride + column), inputs + 4 * row * stride, stride
            panel = weights + 4 * column * (depth + 1)
            if height == 8:
                _tall(*tile, panel, depth, relu)
            elif height == 4:
                _square(*tile, panel, depth, relu)
            elif column + 2 * BLOCK < width:
                _wide(*tile, panel, depth, relu)
                column += 2 * BLOCK
            else:
                _small(*tile, panel, depth, relu)
            column += BLOCK
        row += height


def _blockwise(instruction: str) -> Any:
    """Make the routine that combines two blocks. A plain loop stays scalar, for fear that the three overlap."""

    @intrinsic
    def combine(typing_context: Any, result: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            target, *sources = (builder.inttoptr(value, ir.VectorType(_FLOAT, BLOCK).as_pointer()) for value in values)
            blocks = [builder.load(source, align=4) for source in sources]
            builder.store(getattr(builder, instruction)(*blocks), target, align=4)

        return types.void(*[types.int64] * 3), generate

    return combine


_add, _subtract, _multiply = map(_blockwise, ("fadd", "fsub", "fmul"))


@inline_kernel
def exp(x: np.float32) -> np.float32:
    """e^x for x clipped to ±20, to 5 digits or more. Unlike a call to libm, it vectorises."""
    small = min(max(x, np.float32(-20)), np.float32(20)) * np.float32(1 / 32)
    series = np.float32(1)
    for order in range(8, 0, -1):
        series = np.float32(1) + series * (small * np.float32(1 / order))
    for _ in range(5):
        series *= series
    return series


@inline_kernel
def _first_weight(program: Program) -> int:
    """The address in `weights` at which a cache line starts."""
    return int((np.int64(program.weights.ctypes.data) + 63) // 64 * 64)


@lean_kernel
def load_weights(program: Program) -> None:
    """Copy PyTorch's current weights into panels of BLOCK outputs: one row per input, then a row of biases."""
    packed = _floats_at(_first_weight(program))
    for step in range(len(program.steps)):
        if program.sources[step, 0] == 0:
            continue
        kind, _, width, _, _, depth, first = program.steps[step]
        weight, bias = _floats_at(program.sources[step, 0]), _floats_at(program.sources[step, 1])
        if kind == SCALE:
            for lane in range(BLOCK):
                packed[first + lane] = weight[0]
            continue
        for start in range(0, width, BLOCK):
            panel, lanes = first + start * (depth + 1), min(BLOCK, width - start)
            if lanes < BLOCK or program.sources[step, 1] == 0:
                for index in range((depth + 1) * BLOCK):
                    packed[panel + index] = 0
            for lane in range(lanes):
                for index in range(depth):
                    packed[panel + index * BLOCK + lane] = weight[(start + lane) * depth + index]
                if program.sources[step, 1]:
                    packed[panel + depth * BLOCK + lane] = bias[start + lane]


@inline_kernel
def _elementwise(kind: int, result: int, left: int, right: int, factors: int) -> None:
    """One block of one row, given by addresses."""
    one, two, target, source = np.float32(1), np.float32(2), _floats_at(result), _floats_at(left)
    if kind == SIGMOID:
        for lane in range(BLOCK):
            target[lane] = one / (one + exp(-source[lane]))
    elif kind == TANH:
        for lane in range(BLOCK):
            target[lane] = two / (one + exp(-two * source[lane])) - one
    elif kind == RELU:
        for lane in range(BLOCK):
            target[lane] = np.float32(0) if source[lane] < 0 else source[lane]
    elif kind == ADD:
        _add(result, left, right)
    elif kind == SUBTRACT:
        _subtract(result, left, right)
    else:
        _multiply(result, left, right if kind == MULTIPLY else factors)


@lean_kernel
def _run(program: Program, function: int, rows: int) -> None:
    memory, stride = np.int64(program.memory.ctypes.data), program.memory.shape[1]
    steps = program.steps
    for step in range(natural(program.entries[function, 0]), program.entries[function, 1]):
        kind, width, depth = steps[step, 0], steps[step, 2], steps[step, 5]
        # From here on these are addresses, and a float32 is 4 bytes long.
        result, left, right = memory + 4 * steps[step, 1], memory + 4 * steps[step, 3], memory + 4 * steps[step, 4]
        weights = _first_weight(program) + 4 * steps[step, 6]
        if kind == COPY:
            for row in range(0, 4 * stride * rows, 4 * stride):
                target, source = _floats_at(result + row), _floats_at(left + row)
                for column in range(width):
                    target[column] = source[column]
        elif kind == LINEAR or kind == LINEAR_RELU:  # noqa: SIM109
            _linear(result, left, stride, weights, depth, width, rows, kind == LINEAR_RELU)
        else:
            for row in range(0, 4 * stride * rows, 4 * stride):
                for start in range(row, row + 4 * width, 4 * BLOCK):
                    _elementwise(kind, result + start, left + start, right + start, weights)


@inline_kernel
def run(program: Program, function: int, rows: int) -> None:
    """Run one function on the first `rows` rows of the program's memory."""
    _run(program, natural(function), natural(rows))  # Numba would compile another copy for each constant argument.


@inline_kernel
def port(program: Program, function: int, index: int, row: int) -> Pointer:
    """One row of a function's input or output, counting inputs first."""
    offset = row * program.memory.shape[1] + program.entries[function, 2 + index]
    return _floats_at(np.int64(program.memory.ctypes.data) + 4 * offset)


@inline_kernel
def copy(source: Pointer, target: Pointer, count: int) -> None:
    for index in range(count):
        target[index] = source[index]
