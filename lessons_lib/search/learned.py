"""The learned rule: a graph network passes messages up the tree, and reads a policy from them.

The network's functions are defined in `graphnet.policy` and arrive here traced. This module decides when to run
them: the tree grows by lines of several nodes (see `search.frontier`), and after each line only the nodes between its
end and the root are updated.
"""

import math
from typing import NamedTuple

import numpy as np

from lessons_lib.compiled import inline_kernel, lean_kernel
from lessons_lib.search.dense import copy, exp, port, run
from lessons_lib.search.plan import Plan
from lessons_lib.search.tracing import Program
from lessons_lib.search.tree import NONE, ROOT, Trees

#: The traced functions, in order:
#:     send(hidden, edge) -> message, attention logits      update(aggregate, embedding) -> hidden
#:     read(hidden, message, gap) -> logit                  steer(embedding) -> weights for STEP_FEATURES
SEND, UPDATE, READ, STEER = range(4)
#: What an edge carries. The paper's network reads the first two.
EDGE_FEATURES = ("reward", "terminal", "backed_up_value", "prior", "repeats_action")
#: What the expansion head weighs in one step of a descent: a constant; the action's log prior; that again if it is
#: untried; ln(1 + how much less is read from its child than from the best sibling); and whether it is the leader.
STEP_FEATURES = ("step", "log_prior", "untried_log_prior", "shortfall", "leads")
#: A difference in Q of this share of the value scale is where the gap feature turns from linear to logarithmic.
GAP_UNIT = 0.01


class Activations(NamedTuple):
    """What the graph network holds for B trees of N nodes, in H channels."""

    embedding: np.ndarray  # [B, N, H] x; zero at a terminal node
    hidden: np.ndarray  # [B, N, H] h
    message: np.ndarray  # [B, N, H] m, sent to the parent
    attention: np.ndarray  # [B, N, H] f_a(m), before the softmax over siblings
    edge: np.ndarray  # [B, N, len(EDGE_FEATURES)] of the edge from the parent
    best: np.ndarray  # [B, N] Q of the edge from the parent, along the best line below it
    step_weights: np.ndarray  # [B, len(STEP_FEATURES)] from the expansion head
    intercept: np.ndarray  # [B] from it too: a descent's score plus this is its log odds
    promise: np.ndarray  # [B, N] the best score of a descent from here to an untried action; -inf if there is none
    next_action: np.ndarray  # [B, N] the first action of that descent
    next_step: np.ndarray  # [B, N, len(STEP_FEATURES)] and its features
    leader: np.ndarray  # [B] the root action that the agent would play now
    line: np.ndarray  # [B, 2] the last node of the growing line, or NONE, and its first
    line_length: np.ndarray  # [B, N] at the first node of each line; 0 elsewhere
    descent: np.ndarray  # [B, N, len(STEP_FEATURES)] there too, summed over the steps that led to the line
    changed_mind: np.ndarray  # [B, N] there too, whether the line changed the leader
    root_logits: np.ndarray  # [B, A] the policy at the end of the search
    root_gaps: np.ndarray  # [B, A] the gap feature behind it; 0 for an untried action


def empty_activations(batch: int, nodes: int, actions: int, width: int) -> Activations:
    each, features = (batch, nodes), len(STEP_FEATURES)
    embedding, hidden, message, attention = np.zeros((4, *each, width), np.float32)
    return Activations(
        embedding=embedding,
        hidden=hidden,
        message=message,
        attention=attention,
        edge=np.zeros((*each, len(EDGE_FEATURES)), np.float32),
        best=np.zeros(each),
        step_weights=np.zeros((batch, features)),
        intercept=np.zeros(batch),
        promise=np.zeros(each),
        next_action=np.zeros(each, np.int32),
        next_step=np.zeros((*each, features), np.float32),
        leader=np.zeros(batch, np.int64),
        line=np.zeros((batch, 2), np.int64),
        line_length=np.zeros(each, np.int32),
        descent=np.zeros((*each, features), np.float32),
        changed_mind=np.zeros(each, bool),
        root_logits=np.zeros((batch, actions), np.float32),
        root_gaps=np.zeros((batch, actions), np.float32),
    )


@inline_kernel
def _best_below(trees: Trees, notes: Activations, tree: int, node: int, plan: Plan) -> float:
    """The best Q among a node's children or, if it has none, its own value less the doubt about it."""
    best = -math.inf
    for child in trees.children[tree, node]:
        if child != NONE:
            best = max(best, notes.best[tree, child])
    own = float(trees.value[tree, node])
    return own - plan.doubt * abs(own) if best == -math.inf else best


@inline_kernel
def _gap(notes: Activations, tree: int, child: int, best: float, plan: Plan) -> float:
    """How far a child falls short of the best sibling: 0 for the best, and slowly more negative."""
    return -math.log1p(max(best - notes.best[tree, child], 0.0) / (GAP_UNIT * plan.value_scale))


@inline_kernel
def _aggregate(trees: Trees, notes: Activations, tree: int, node: int, result: np.ndarray, scratch: np.ndarray) -> None:
    """In each channel, the children's messages weighted by the softmax of their attention logits."""
    width = notes.message.shape[2]
    count = last = 0
    for child in trees.children[tree, node]:
        if child != NONE:
            count, last = count + 1, child
    if count == 1:
        copy(notes.message[tree, last], result, width)
        return
    top, total = scratch[0], scratch[1]
    for channel in range(width):
        result[channel], top[channel], total[channel] = 0, -math.inf, 0
    if count == 0:
        return
    for child in trees.children[tree, node]:
        if child != NONE:
            attention = notes.attention[tree, child]
            for channel in range(width):
                top[channel] = max(top[channel], attention[channel])
    for child in trees.children[tree, node]:
        if child != NONE:
            attention, message = notes.attention[tree, child], notes.message[tree, child]
            for channel in range(width):
                weight = exp(attention[channel] - top[channel])
                total[channel] += weight
                result[channel] += weight * message[channel]
    for channel in range(width):
        result[channel] /= total[channel]


@lean_kernel
def pass_messages(
    trees: Trees, notes: Activations, tree: int, node: int, plan: Plan, graph: Program, scratch: np.ndarray
) -> None:
    """Update every node from `node` up to the root."""
    width = notes.hidden.shape[2]
    while True:
        _aggregate(trees, notes, tree, node, port(graph, UPDATE, 0, 0), scratch)
        copy(notes.embedding[tree, node], port(graph, UPDATE, 1, 0), width)
        run(graph, UPDATE, 1)
        copy(port(graph, UPDATE, 2, 0), notes.hidden[tree, node], width)
        notes.best[tree, node] = trees.reward[tree, node] + plan.discount * _best_below(trees, notes, tree, node, plan)
        trees.visits[tree, node] = 1  # Here the size of the subtree. The network does not read it.
        for child in trees.children[tree, node]:
            if child != NONE:
                trees.visits[tree, node] += trees.visits[tree, child]
        if node == ROOT:
            return
        parent, action, edge = trees.parent[tree, node], trees.action[tree, node], notes.edge[tree, node]
        edge[0] = trees.reward[tree, node] / plan.value_scale
        edge[1] = trees.terminal[tree, node]
        edge[2] = notes.best[tree, node] / plan.value_scale
        edge[3] = trees.prior[tree, parent, action]
        edge[4] = action == trees.action[tree, parent]
        copy(notes.hidden[tree, node], port(graph, SEND, 0, 0), width)
        copy(edge, port(graph, SEND, 1, 0), len(edge))
        run(graph, SEND, 1)
        copy(port(graph, SEND, 2, 0), notes.message[tree, node], width)
        copy(port(graph, SEND, 3, 0), notes.attention[tree, node], width)
        node = parent


@lean_kernel
def read_policy(
    trees: Trees, notes: Activations, tree: int, node: int, plan: Plan, graph: Program, logits: np.ndarray
) -> None:
    """The policy at a node: the model-free logit, plus what the network reads from the child where there is one."""
    width, best = notes.hidden.shape[2], _best_below(trees, notes, tree, node, plan)
    for action in range(len(logits)):
        logits[action] = trees.logits[tree, node, action]
        child = trees.children[tree, node, action]
        if child != NONE:
            gap = _gap(notes, tree, child, best, plan)
            copy(notes.hidden[tree, node], port(graph, READ, 0, 0), width)
            copy(notes.message[tree, child], port(graph, READ, 1, 0), width)
            port(graph, READ, 2, 0)[0] = gap
            run(graph, READ, 1)
            logits[action] += port(graph, READ, 3, 0)[0]
            if node == ROOT:
                notes.root_gaps[tree, action] = gap
