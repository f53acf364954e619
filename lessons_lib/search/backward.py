"""Backpropagation through a traced network (see `search.tracing`): its steps, last first, inside compiled code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from lessons_lib.compiled import inline_kernel, lean_kernel
from lessons_lib.problems.rules import Pointer
from lessons_lib.search.dense import _floats_at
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

#: Rows are multiplied this many at a time, so a program's memory must hold a multiple of it.
TILE_ROWS = 4
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, BLOCK)


class Gradients(NamedTuple):
    """The gradient of a loss with respect to everything in a `Program`."""

    memory: np.ndarray  # [rows, columns]: of each value, in that value's own columns
    wanted: np.ndarray  # [columns]: False where an input is a constant, which saves a product
    weights: np.ndarray  # [layers, outputs, inputs]: the dense layers' weights, padded with zeros
    of_weights: np.ndarray  # [layers, inputs, outputs]: summed over every row so far
    of_biases: np.ndarray  # [layers, outputs]: likewise
    layer: np.ndarray  # [steps]: which dense layer a step is


def _aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, as PyTorch's do and NumPy's do not."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


def pruned(program: Program, outputs: np.ndarray, width: int) -> Program:
    """The program with no width left to the steps, such as an unused head, that the values at `outputs` do not need."""
    steps, needed = program.steps.tolist(), np.zeros(program.memory.shape[1], bool)
    needed[outputs[:, None] + np.arange(width)] = True
    for step in reversed(steps):
        _, result, width, left, right, depth, _ = step
        if needed[result : result + width].any():
            needed[left : left + depth] = needed[right : right + depth] = True
        else:
            step[2] = 0
    return program._replace(steps=np.array(steps, np.int64).reshape(program.steps.shape))


def dense_layers(program: Program) -> np.ndarray:
    """[steps]: which are dense layers that have not been pruned."""
    kinds, widths = program.steps[:, 0], program.steps[:, 2]
    found: np.ndarray = ((kinds == LINEAR) | (kinds == LINEAR_RELU)) & (widths > 0)
    return found


def zero_gradients(program: Program, weights: Sequence[Tensor]) -> Gradients:
    """`weights` are those of the program's `dense_layers`."""
    outputs, inputs = -(-np.max([(1, 1), *(weight.shape for weight in weights)], axis=0) // BLOCK) * BLOCK
    padded = _aligned_zeros(len(weights), outputs, inputs)
    for room, weight in zip(padded, weights, strict=True):
        room[: weight.shape[0], : weight.shape[1]] = weight.detach().numpy()
    return Gradients(
        memory=_aligned_zeros(*program.memory.shape),
        wanted=np.ones(program.memory.shape[1], bool),
        weights=padded,
        of_weights=_aligned_zeros(len(weights), inputs, outputs),
        of_biases=_aligned_zeros(len(weights), outputs),
        layer=dense_layers(program).cumsum() - 1,
    )


def _in_every_lane(builder: Any, number: Any) -> Any:
    first_lane = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), BLOCK)(None))


def _product(typing_context: Any, total: Any, left: Any, right: Any, depth: Any) -> Any:
    """total [TILE_ROWS, BLOCK] += left [TILE_ROWS, depth] @ right [depth, BLOCK], summed in vector registers.

    Each matrix is its address and the bytes from one row to the next. `left` also gives the bytes from one column to
    the next, so that it can be a transpose.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        total, left, right = (cgutils.unpack_tuple(builder, matrix) for matrix in values[:3])
        rows = [ir.IntType(64)(row) for row in range(TILE_ROWS)]

        def at(matrix: Any, kind: Any, *indices: Any) -> Any:
            address = matrix[0]
            for index, stride in zip(indices, matrix[1:], strict=True):
                address = builder.add(address, builder.mul(index, stride))
            return builder.inttoptr(address, kind.as_pointer())

        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        with cgutils.for_range(builder, values[3]) as loop:
            line = builder.load(at(right, _VECTOR, loop.index), align=4)
            for row, running in zip(rows, sums, strict=True):
                factor = _in_every_lane(builder, builder.load(at(left, _FLOAT, row, loop.index)))
                product = builder.fmul(factor, line, flags=("contract",))
                builder.store(builder.fadd(builder.load(running), product, flags=("contract",)), running)
        for row, running in zip(rows, sums, strict=True):
            target = at(total, _VECTOR, row)
            builder.store(builder.fadd(builder.load(target, align=4), builder.load(running)), target, align=4)

    pair, triple = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.void(pair, triple, pair, types.int64), generate


def _derivative(typing_context: Any, kind: Any, total: Any, slope: Any, value: Any, factor: Any) -> Any:
    """total += slope × the derivative of a step of this `kind`, for the blocks at these addresses.

    `value` is the step's output, or the other factor of a product. A copy, sum or scaling has the derivative `factor`.
    LINEAR_RELU replaces `total`, since it has no columns for the value before the ReLU. As plain loops these do not
    vectorise, because the blocks might overlap.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind, *addresses, factor = values
        blocks = [builder.inttoptr(address, _VECTOR.as_pointer()) for address in addresses]
        total, slope, value = (builder.load(block, align=4) for block in blocks)
        zero, one, square = _VECTOR(None), _VECTOR([1.0] * BLOCK), builder.fmul(value, value)
        step = builder.select(builder.fcmp_ordered(">", value, zero), one, zero)
        derivatives = {
            SIGMOID: builder.fsub(value, square),
            TANH: builder.fsub(one, square),
            RELU: step,
            LINEAR_RELU: step,
            MULTIPLY: value,
        }
        derivative = _in_every_lane(builder, factor)
        for case, formula in derivatives.items():
            derivative = builder.select(builder.icmp_signed("==", kind, kind.type(case)), formula, derivative)
        total = builder.select(builder.icmp_signed("==", kind, kind.type(LINEAR_RELU)), zero, total)
        builder.store(builder.fadd(total, builder.fmul(slope, derivative)), blocks[0], align=4)

    return types.void(*[types.int64] * 4, types.float32), generate


_add_product: Any = intrinsic(_product)
_chain_rule: Any = intrinsic(_derivative)


@inline_kernel
def _at(array: np.ndarray, row: int, column: int) -> int:
    """The address of `array[row, column]`."""
    return int(np.int64(array.ctypes.data) + row * array.strides[0] + column * array.strides[1])


@lean_kernel
def _dense_layer(program: Program, gradients: Gradients, step: int, rows: int) -> None:
    """For y = x Wᵀ + b: db += Σ dy, dWᵀ += xᵀ dy and dx += dy W."""
    kind, result, width, argument, _, depth, _ = program.steps[step]
    values, slopes, layer = program.memory, gradients.memory, gradients.layer[step]
    weights, of_weights, stride = gradients.weights[layer], gradients.of_weights[layer], values.strides[0]
    for start in range(0, width, BLOCK):
        for row in range(rows):
            output, slope = _at(values, row, result + start), _at(slopes, row, result + start)
            if kind == LINEAR_RELU:
                _chain_rule(LINEAR_RELU, slope, slope, output, 1)
            _chain_rule(ADD, _at(gradients.of_biases, layer, start), slope, output, 1)
        for index in range(0, depth, TILE_ROWS):
            total, inputs = (_at(of_weights, index, start), of_weights.strides[0]), _at(values, 0, argument + index)
            _add_product(total, (inputs, values.strides[1], stride), (_at(slopes, 0, result + start), stride), rows)
    if gradients.wanted[argument]:
        for start in range(0, depth, BLOCK):
            panel = _at(weights, 0, start), weights.strides[0]
            for row in range(0, rows, TILE_ROWS):
                of_outputs = _at(slopes, row, result), stride, values.strides[1]
                _add_product((_at(slopes, row, argument + start), stride), of_outputs, panel, width)


@lean_kernel
def run_backward(program: Program, gradients: Gradients, function: int, rows: int) -> None:
    """After `search.dense.run`, carry the gradients at a function's outputs back to its inputs and weights.

    All other gradients in the first `rows` rows must start at zero. Those beyond a value's width then stay zero, so
    whole blocks can be added.
    """
    values, slopes = program.memory, gradients.memory
    for step in range(program.entries[function, 1] - 1, program.entries[function, 0] - 1, -1):
        kind, result, width, left, right, _, _ = program.steps[step]
        if width == 0:
            continue
        if kind == LINEAR or kind == LINEAR_RELU:  # noqa: SIM109
            _dense_layer(program, gradients, step, rows)
        elif kind == COPY and width % BLOCK:  # The next part of the concatenation lies in the same block.
            for row in range(rows):
                total, part = _floats_at(_at(slopes, row, left)), _floats_at(_at(slopes, row, result))
                for column in range(width):
                    total[column] += part[column]
        else:
            factor = _floats_at(program.sources[step, 0])[0] if kind == SCALE else np.float32(1)
            for start in range(0, width, BLOCK):
                for row in range(rows):
                    slope = _at(slopes, row, result + start)
                    value = _at(values, row, (right if kind == MULTIPLY else result) + start)
                    _chain_rule(kind, _at(slopes, row, left + start), slope, value, factor)
                    if kind == ADD or kind == SUBTRACT or kind == MULTIPLY:  # noqa: SIM109
                        other, sign = _at(values, row, left + start), -factor if kind == SUBTRACT else factor
                        _chain_rule(kind, _at(slopes, row, right + start), slope, other, sign)


@inline_kernel
def slope_at(program: Program, gradients: Gradients, function: int, index: int, row: int) -> Pointer:
    """The gradient at what `search.dense.port` points to."""
    pointer: Pointer = _floats_at(_at(gradients.memory, row, program.entries[function, 2 + index]))
    return pointer
