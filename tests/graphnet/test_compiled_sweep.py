"""The compiled sweep and its gradients, against PyTorch's autograd on the same functions."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib.graphnet.compiled_sweep import compiled_sweep
from lessons_lib.graphnet.encoders import DenseEncoder
from lessons_lib.graphnet.forest import Forest
from lessons_lib.graphnet.policy import GraphPolicy
from lessons_lib.search.learned import EDGE_FEATURES


class EveryStep(GraphPolicy):
    """Uses each kind of step, on values that are sliced, shared and squared."""

    def send(self, hidden, edge):
        message, logits = super().send(hidden, edge)
        turned = torch.cat([message[:, 1:], hidden[:, :1]], dim=1)
        return torch.relu(turned - hidden) + message * message, self.attention(torch.tanh(logits)) * 4.0


class Untraceable(GraphPolicy):
    def send(self, hidden, edge):
        return super().send(hidden.sin(), edge)


def random_case(kind, width, trees, largest, seed):
    """A policy with no zero weights, and trees of any shape whose roots' edges hold rubbish."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    encoder = DenseEncoder(5, 2, (37, width), 1.0, generator)
    encoder.width = width
    policy = kind(encoder, (0, 9), True, generator)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    sizes = rng.integers(1, largest + 1, trees)
    up = np.concatenate([np.minimum(np.arange(size), rng.geometric(0.6, size)) for size in sizes])

    def floats(*shape):
        return rng.normal(size=(len(up), *shape)).astype(np.float32)

    columns = {
        "sizes": sizes,
        "budgets": sizes - 1,
        "observations": floats(5),
        "up": up,
        "action": rng.integers(2, size=len(up)),
        "terminal": (rng.random(len(up)) < 0.2) & (up > 0),
        "logits": floats(2),
        "embedding": floats(width),
        "edge": np.where(up[:, None] > 0, floats(len(EDGE_FEATURES)), np.float32("nan")),
    }
    return policy, Forest(**{name: floats() for name in Forest._fields} | columns)


def assert_same_with_gradients(ours, expected, inputs):
    results = []
    for outputs in (ours, expected):
        flat = torch.cat([output.flatten() for output in outputs])
        slopes = torch.randn(len(flat), generator=torch.Generator().manual_seed(0))
        results.append([flat, *torch.autograd.grad(flat @ slopes, inputs, materialize_grads=True)])
    for found, wanted in zip(*results, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4 * max(1, wanted.abs().max().item()))


shapes = st.sampled_from([3, 8, 32, 45]), st.integers(1, 70), st.sampled_from([1, 2, 15]), st.integers(0, 999)


@given(st.sampled_from([GraphPolicy, EveryStep]), *shapes, st.booleans())
def test_values_and_gradients_are_those_of_pytorch(kind, width, trees, largest, seed, into_embedding):
    policy, forest = random_case(kind, width, trees, largest, seed)
    embedding = torch.from_numpy(forest.embedding).requires_grad_(into_embedding)
    ours, expected = compiled_sweep(policy, forest, embedding), policy.sweep_in_pytorch(forest, embedding)
    assert_same_with_gradients(ours, expected, [*policy.parameters(), *[embedding] * into_embedding])


@given(*shapes)
def test_gradients_reach_the_encoder_through_every_node(width, trees, largest, seed):
    policy, forest = random_case(GraphPolicy, width, trees, largest, seed)
    logits, values, embedding = policy.embed(forest)
    expected = policy.read_roots(forest, logits, values, *policy.sweep_in_pytorch(forest, embedding))
    assert compiled_sweep(policy, forest, torch.from_numpy(forest.observations), encode=True)
    assert_same_with_gradients(policy(forest), expected, list(policy.parameters()))


def test_a_policy_that_cannot_be_traced_still_learns():
    policy, forest = random_case(Untraceable, 8, 20, 15, 0)
    before, optimizer = copy.deepcopy(policy), torch.optim.SGD(policy.parameters(), lr=0.05)
    assert compiled_sweep(policy, forest, torch.from_numpy(forest.embedding)) is None
    policy(forest).values.square().mean().backward()
    optimizer.step()
    assert not torch.equal(policy.message.weight, before.message.weight)
    assert policy(forest).values.square().mean() < before(forest).values.square().mean()


def test_misuse_is_an_error_and_not_a_wrong_gradient():
    policy, forest = random_case(GraphPolicy, 8, 5, 15, 0)
    with pytest.raises(ValueError, match="one row of features"):
        policy.sweep(forest, torch.from_numpy(forest.embedding[1:]))
    hidden, _ = policy.sweep(forest, torch.from_numpy(forest.embedding))
    with torch.no_grad():
        policy.message.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        hidden.sum().backward()
