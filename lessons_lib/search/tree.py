"""A batch of search trees as a struct of arrays, after mctx (DeepMind 2021)."""

from typing import NamedTuple

import numpy as np

from lessons_lib.compiled import kernel
from lessons_lib.errors import InputError

ROOT = 0
NONE = -1


class Trees(NamedTuple):
    """B trees with room for N nodes each, over A actions. Nodes are numbered in the order they were added.

    A node also holds the edge that leads to it. Values are seen by the player who moves from the node.
    """

    size: np.ndarray  # [B] nodes in use; entries beyond them are zero
    spent: np.ndarray  # [B] budget used
    calls: np.ndarray  # [B] simulator transitions made: none for a revisit, and one for each step of any rollout
    bounds: np.ndarray  # [B, 2] the least and greatest Q seen so far, or the problem's own bounds
    states: np.ndarray  # [B, N, state_size]
    observations: np.ndarray  # [B, N or 1, observation_size] as the network saw them; the root's alone unless asked
    parent: np.ndarray  # [B, N] NONE at the root
    action: np.ndarray  # [B, N] that led here; NONE at the root
    reward: np.ndarray  # [B, N] for that action
    terminal: np.ndarray  # [B, N]
    children: np.ndarray  # [B, N, A] NONE where the action has not been tried
    logits: np.ndarray  # [B, N, A] from the network; -inf for an illegal action
    prior: np.ndarray  # [B, N, A] P, their softmax; AlphaZero's root noise is mixed in
    value: np.ndarray  # [B, N] the node's own evaluation by network or rollout; 0 if terminal
    visits: np.ndarray  # [B, N] N, counting the node's own evaluation
    value_sum: np.ndarray  # [B, N] W
    rollout_visits: np.ndarray  # [B, N] AlphaGo only: N_r
    rollout_sum: np.ndarray  # [B, N] AlphaGo only: W_r
    in_flight: np.ndarray  # [B, N] AlphaGo only: simulations passing through that have not been backed up

    def of_children(self, values: np.ndarray, missing: float = 0, node: int = ROOT) -> np.ndarray:
        """Look up `values` [B, N] at each child of `node`, giving [B, A]."""
        children = self.children[:, node]
        return np.where(children > ROOT, values[np.arange(len(children))[:, None], children], missing)

    def edge_values(self, discount: float) -> np.ndarray:
        """Q = r + γ W / N of the edge into each node, [B, N]. In a two-player game pass -γ."""
        return self.reward + discount * self.value_sum / np.maximum(self.visits, 1)

    def depths(self, tree: int) -> np.ndarray:
        depths = np.zeros(self.size[tree], np.int64)
        for node in range(1, len(depths)):
            depths[node] = depths[self.parent[tree, node]] + 1
        return depths

    def subtrees(self, actions: np.ndarray) -> "Trees":
        """What remains of each tree after its root takes `actions[b]`. An untried action leaves an empty tree."""
        actions = np.asarray(actions)
        if actions.shape != self.size.shape or actions.min() < 0 or actions.max() >= self.children.shape[2]:
            raise InputError(f"give one action from 0 to {self.children.shape[2] - 1} for each tree, not {actions}")
        rows = np.arange(len(self.size))[:, None]
        order, renumbered, size = _descendants(self.parent, self.size, self.children[rows[:, 0], ROOT, actions])
        order = order[:, : max(size.max(), 1)]
        kept = {name: array[rows, order] for name, array in self._asdict().items() if name in NODE_FIELDS}
        kept["parent"] = renumbered[rows, kept["parent"]]
        kept["children"] = renumbered[rows[..., None], kept["children"]]
        kept["action"][:, ROOT], kept["reward"][:, ROOT] = NONE, 0
        for array in kept.values():
            array[np.arange(order.shape[1]) >= size[:, None]] = 0
        spent, calls = np.zeros((2, len(size)), np.int64)
        return Trees(size, spent, calls, self.bounds.copy(), observations=self.observations[:, :0], **kept)


#: The fields that have one entry per node.
NODE_FIELDS = tuple(name for name in Trees._fields if name not in ("size", "spent", "calls", "bounds", "observations"))


@kernel
def _descendants(parent: np.ndarray, size: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes under each new root, their new numbers, and their count. The spare last column maps NONE to NONE."""
    order = np.zeros(parent.shape, np.int32)
    renumbered = np.full((len(parent), parent.shape[1] + 1), NONE, np.int32)
    count = np.zeros(len(parent), np.int64)
    for tree in range(len(parent)):
        if roots[tree] > ROOT:
            for node in range(roots[tree], size[tree]):
                if node == roots[tree] or renumbered[tree, parent[tree, node]] != NONE:
                    order[tree, count[tree]], renumbered[tree, node] = node, count[tree]
                    count[tree] += 1
    return order, renumbered, count


def empty_trees(batch: int, nodes: int, actions: int, state_size: int, observed: tuple[int, int]) -> Trees:
    each, per_action = (batch, nodes), (batch, nodes, actions)
    zeros, whole = np.zeros, np.int32
    return Trees(
        size=zeros(batch, np.int64),
        spent=zeros(batch, np.int64),
        calls=zeros(batch, np.int64),
        bounds=zeros((batch, 2)),
        states=zeros((batch, nodes, state_size)),
        observations=zeros((batch, *observed), np.float32),
        parent=zeros(each, whole),
        action=zeros(each, whole),
        reward=zeros(each),
        terminal=zeros(each, bool),
        children=zeros(per_action, whole),
        logits=zeros(per_action, np.float32),
        prior=zeros(per_action, np.float32),
        value=zeros(each),
        visits=zeros(each, whole),
        value_sum=zeros(each),
        rollout_visits=zeros(each, whole),
        rollout_sum=zeros(each),
        in_flight=zeros(each, whole),
    )
