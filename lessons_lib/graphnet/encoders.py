"""Networks that look at one observation. Every trained agent has one, so all agents compete with the same encoder.

Each returns the model-free logits f_r2 [rows, actions], a value [rows] and the embedding x = f_e [rows, width].
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lessons_lib.graphnet.symmetry import hidden_permutations, tie
from lessons_lib.problems.tsp import CITY_FEATURES
from lessons_lib.rl.networks import linear, mlp


class Encoder(nn.Module):
    #: The width of the embedding.
    width: int
    #: The typical size of a return. Values are learned in this unit, so one learning rate suits every problem.
    value_scale: float


class DenseEncoder(Encoder):
    """Dense ReLU layers of the given `widths`, and a linear head for each output.

    The embedding is the last layer, or its first 32 units if it is wider: a graph network's cost is the square of this.
    """

    def __init__(
        self, inputs: int, actions: int, widths: Sequence[int], value_scale: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.width, self.value_scale = min(widths[-1], 32), value_scale
        self.layers = mlp([inputs, *widths], generator, output_gain=math.sqrt(2))
        self.policy_head = linear(widths[-1], actions, generator, gain=0.01)
        self.value_head = linear(widths[-1], 1, generator, gain=0.1)

    def share_weights(self, entries: np.ndarray, actions: np.ndarray) -> None:
        """Make the policy follow, and the value ignore, the symmetries that `Problem.symmetries` describes."""
        inputs = entries
        dense = [part for part in self.layers if isinstance(part, nn.Linear)]
        for layer in dense:
            outputs = hidden_permutations(entries, layer.out_features)
            tie(layer, inputs, outputs)
            inputs = outputs
        tie(self.policy_head, inputs, actions)
        tie(self.value_head, inputs, np.zeros((len(entries), 1), np.int64))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        last = torch.relu(self.layers(observations))
        return self.policy_head(last), self.value_head(last)[:, 0] * self.value_scale, last[:, : self.width]


def _split_heads(values: Tensor, heads: int) -> Tensor:
    """[rows, n, heads * d] -> [rows * heads, n, d]."""
    return values if heads == 1 else values.unflatten(2, (heads, -1)).transpose(1, 2).flatten(0, 1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, hidden: Tensor, heads: int) -> Tensor:
    """Multi-head attention of queries [rows, q, d] over keys and values [rows, n, d].

    `hidden` [rows * heads, n, 1] is added to the scores: 0 for a city that may be seen, and very negative for one
    that may not.
    """
    queries, keys, values = (_split_heads(part, heads) for part in (queries, keys, values))
    scores = torch.baddbmm(hidden, keys, queries.mT, alpha=keys.shape[2] ** -0.5)  # [rows * heads, n, q]
    # With so few cities, PyTorch's softmax is several times faster along the first axis than along the last.
    seen = torch.bmm(scores.transpose(0, 1).softmax(0).permute(1, 2, 0), values)
    return seen if heads == 1 else seen.unflatten(0, (-1, heads)).transpose(1, 2).flatten(2)


class AttentionLayer(nn.Module):
    """Every city looks at the others, then passes through a small dense network. Both steps are residual."""

    def __init__(self, width: int, heads: int, generator: torch.Generator) -> None:
        super().__init__()
        self.heads = heads
        self.project = linear(width, 3 * width, generator)
        self.combine = linear(width, width, generator)
        self.dense = mlp([width, 2 * width, width], generator)

    def forward(self, cities: Tensor, hidden: Tensor) -> Tensor:
        queries, keys, values = self.project(cities).chunk(3, dim=-1)
        cities = cities + self.combine(attend(queries, keys, values, hidden, self.heads))
        result: Tensor = cities + self.dense(cities)
        return result


class AttentionEncoder(Encoder):
    """The attention encoder-decoder of Kool, van Hoof and Welling (2019), for any number of cities.

    The encoder sees the unvisited cities and home, placed relative to the current city. The decoder's context is
    their mean and home. It takes one glimpse at the cities, and then points at the next one.
    """

    LOGIT_LIMIT = 10.0

    def __init__(self, width: int, layers: int, heads: int, value_scale: float, generator: torch.Generator) -> None:
        super().__init__()
        self.width, self.heads, self.value_scale = width, heads, value_scale
        self.embed = linear(len(CITY_FEATURES), width, generator, gain=3.0)
        self.layers = nn.ModuleList(AttentionLayer(width, heads, generator) for _ in range(layers))
        self.context = linear(2 * width, width, generator)
        self.glimpse = linear(width, width, generator)
        self.pointer = linear(width, width, generator, gain=0.01)
        self.value_head = mlp([width, width, 1], generator, output_gain=0.1)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = observations.unflatten(1, (-1, len(CITY_FEATURES)))  # [rows, cities, features]
        present = features[..., CITY_FEATURES.index("unvisited")] > 0.5
        present[:, 0] = True  # Home.
        hidden = torch.where(present, 0.0, -1e9).repeat_interleave(self.heads, dim=0)[..., None]
        cities = self.embed(features)  # [rows, cities, width]
        for layer in self.layers:
            cities = layer(cities, hidden)
        total = (cities * present[..., None]).sum(1)
        # Dividing by all the cities, not those present, lets the context tell how many remain.
        context = self.context(torch.cat([total / cities.shape[1], cities[:, 0]], dim=1))
        embedding = context + self.glimpse(attend(context[:, None], cities, cities, hidden, self.heads)[:, 0])
        scores = (cities * self.pointer(embedding)[:, None]).sum(2)
        logits = self.LOGIT_LIMIT * torch.tanh(scores / self.LOGIT_LIMIT)
        return logits, self.value_head(embedding)[:, 0] * self.value_scale, embedding
