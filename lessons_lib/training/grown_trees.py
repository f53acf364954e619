"""The trees that the learned search grows in one iteration of training, in this process or shared among workers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lessons_lib.graphnet.learned_search import LearnedGNN
from lessons_lib.graphnet.record import Record
from lessons_lib.search.tree import NONE, ROOT, Trees
from lessons_lib.training.executors import Workers


class Grown(NamedTuple):
    """T trees with room for N nodes. One that ran out of actions to try is smaller."""

    trees: Trees
    record: Record
    root_states: np.ndarray  # [n, state_size] under noise, a root each time that the encoder looked at it again
    root_beliefs: np.ndarray  # [n, observation_size] and what it was shown

    def first(self, count: int) -> "Grown":
        return self._replace(trees=self.trees.take(np.arange(count)), record=self.record.take(np.arange(count)))

    def log_policy(self) -> Tensor:
        """What was read from each prefix, [T, N, A]. Prefixes beyond a tree's size repeat the whole tree."""
        prefixes = np.minimum(np.arange(self.trees.parent.shape[1]), self.trees.size[:, None] - 1)
        return torch.from_numpy(np.take_along_axis(self.record.log_policy, prefixes[..., None], axis=1))

    def choices(self) -> tuple[np.ndarray, Tensor]:
        """Each edge that was grown, as node × A + action, and whether there was one. Both are [T, N - 1]."""
        trees, (_, nodes, actions) = self.trees, self.trees.children.shape
        edges = (trees.parent.astype(np.int64) * actions + trees.action)[:, 1:]
        return edges, torch.from_numpy(np.arange(1, nodes) < trees.size[:, None])


def _grow(agent: LearnedGNN, states: np.ndarray, budget: int, seed: int) -> Grown:
    decision = agent.act(states, budget, seed, explore=True)
    assert decision.trees is not None
    nothing = np.zeros(0, np.int64), decision.trees.observations[:0, ROOT]
    rows, beliefs = map(np.concatenate, zip(nothing, *decision.rule.root_beliefs, strict=True))
    return Grown(decision.trees, decision.rule.record, states[rows], beliefs)


def grow_trees(agent: LearnedGNN, states: np.ndarray, budget: int, rng: np.random.Generator, workers: Workers) -> Grown:
    """One tree from each state, grown by sampling and never stopped early."""
    seeds = rng.integers(2**62, size=min(workers.count, len(states))).tolist()
    if workers.alone:
        return _grow(agent, states, budget, seeds[0])
    count = len(seeds)
    parts = workers.map(_grow, [agent] * count, np.array_split(states, count), [budget] * count, seeds)
    trees, records, *roots = zip(*parts, strict=True)
    joined = Trees(*map(np.concatenate, list(zip(*trees, strict=True))[:-1]))
    return Grown(joined, Record._make(map(np.concatenate, zip(*records, strict=True))), *map(np.concatenate, roots))


def best_finished_lines(grown: Grown) -> Tensor:
    """The best return of a line that ends its episode, under each root action, or minus infinity. [T, A]."""
    trees = grown.trees
    tree, node = np.nonzero(trees.terminal)
    branch, returns = grown.record.branch[tree, node], np.zeros(len(tree))
    while (below := node != ROOT).any():
        returns = np.where(below, trees.reward[tree, node] + trees.discount[tree, node] * returns, returns)
        node = np.maximum(trees.parent[tree, node], ROOT)
    best = np.full(trees.children[:, ROOT].shape, -np.inf, np.float32)
    np.maximum.at(best, (tree, branch), returns)
    return torch.from_numpy(best)


def searched_values(grown: Grown) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tree and the number of each node whose likeliest action was tried, and the value of its best line.

    A line may end at any other node, with the encoder's value of it. Otherwise a search that had tried only bad moves
    there would teach the encoder that the state is bad.
    """
    trees, record = grown.trees, grown.record
    likeliest = np.where(record.legal, record.log_prior, -np.inf).argmax(axis=2, keepdims=True)
    was_tried = np.take_along_axis(trees.children, likeliest, axis=2)[..., 0] != NONE
    values = np.where(was_tried, -np.inf, trees.value).astype(np.float32)
    for child in range(trees.size.max() - 1, ROOT, -1):
        rows = np.flatnonzero(child < trees.size)
        through_child = trees.reward[rows, child] + trees.discount[rows, child] * values[rows, child]
        np.maximum.at(values, (rows, trees.parent[rows, child]), through_child)
    tree, node = np.nonzero(was_tried & (np.arange(values.shape[1]) < trees.size[:, None]))
    return tree, node, values[tree, node]
