"""Traced networks against PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib.graphnet.policy import GRU
from lessons_lib.rl.networks import linear, mlp
from lessons_lib.search.dense import load_weights, run
from lessons_lib.search.tracing import Trace


def compiled(trace, *inputs):
    program = trace.program(len(inputs[0]))
    columns = program.entries[0, 2:]
    for start, values in zip(columns, inputs, strict=False):
        program.memory[:, start : start + values.shape[1]] = values.numpy()
    load_weights(program)
    run(program, 0, len(inputs[0]))
    return program.memory[:, columns[len(inputs)] :][:, : trace.output_widths[0][0]]


@given(
    st.lists(st.integers(1, 100), min_size=2, max_size=5),
    st.sampled_from([torch.nn.ReLU, torch.nn.Tanh, torch.nn.Sigmoid]),
    st.integers(1, 11),
)
def test_any_dense_network_matches_pytorch(sizes, activation, rows):
    generator = torch.Generator().manual_seed(rows)
    network, inputs = mlp(sizes, generator, activation), 20 * torch.randn(rows, sizes[0], generator=generator)
    expected = network(inputs).detach()
    np.testing.assert_allclose(compiled(Trace((network, sizes[:1])), inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 8, 9, 65, 130])
def test_a_row_rounds_the_same_alone_and_in_any_tile(outputs):
    generator = torch.Generator().manual_seed(0)
    layer, inputs = linear(37, outputs, generator), torch.randn(13, 37, generator=generator)
    trace = Trace((layer, [37]))
    together = compiled(trace, inputs)
    np.testing.assert_allclose(together, layer(inputs).detach(), atol=1e-5)
    np.testing.assert_array_equal(together, np.concatenate([compiled(trace, row[None]) for row in inputs]))


@pytest.mark.parametrize("width", [5, 32, 40])
def test_our_gru_is_pytorchs_both_called_and_traced(width):
    generator = torch.Generator().manual_seed(0)
    ours, theirs = GRU(width, generator), torch.nn.GRUCell(width, width)
    theirs.weight_ih, theirs.bias_ih = ours.from_input.weight, ours.from_input.bias
    theirs.weight_hh, theirs.bias_hh = ours.from_state.weight, ours.from_state.bias
    inputs = torch.randn(2, 7, width, generator=generator)
    expected = theirs(*inputs).detach()
    np.testing.assert_allclose(ours(*inputs).detach(), expected, atol=1e-6)
    np.testing.assert_allclose(compiled(Trace((ours, [width, width])), *inputs), expected, atol=2e-5)


def test_a_layer_read_before_and_after_its_relu_keeps_both_values():
    generator = torch.Generator().manual_seed(0)
    layer, inputs = linear(3, 3, generator), torch.randn(5, 3, generator=generator)

    def network(values):
        before = layer(values)
        return torch.cat([torch.relu(before) * 2, before[:, 1:]], dim=1)

    np.testing.assert_allclose(compiled(Trace((network, [3])), inputs), network(inputs).detach(), atol=1e-6)


def test_a_trace_follows_the_weights_as_they_change():
    layer = linear(2, 1, torch.Generator().manual_seed(0))
    trace = Trace((layer, [2]))
    layer.weight.data, layer.bias.data = torch.tensor([[3.0, 4.0]]), torch.tensor([1.0])
    assert compiled(trace, torch.ones(1, 2)) == 8


@pytest.mark.parametrize("function", [torch.exp, lambda x: x.sum(1), lambda x: x + 1, lambda x: x[0], lambda x: x / 2])
def test_what_cannot_be_traced_is_refused_and_not_guessed(function):
    with pytest.raises(TypeError):
        Trace((function, [4]))
