"""Where the learned rule grows its tree: a descent from the root to an untried action, and then a line of new nodes.

A line can only help if it changes the agent's mind about the root action (Russell and Wefald 1991). The expansion head
predicts the log odds of that as a sum over the steps of the descent, so each node can keep the best sum below it, and
the most promising untried action in the whole tree is found by following those from the root.
"""

import math

import numpy as np

from lessons_lib.compiled import inline_kernel, lean_kernel
from lessons_lib.search.dense import copy, port, run
from lessons_lib.search.learned import STEER, STEP_FEATURES, Activations, read_policy
from lessons_lib.search.plan import Plan
from lessons_lib.search.selection import is_legal
from lessons_lib.search.streams import choose, softmax
from lessons_lib.search.tracing import Program
from lessons_lib.search.tree import NONE, ROOT, Trees

_FEATURES = len(STEP_FEATURES)


@inline_kernel
def _largest(scores: np.ndarray) -> int:
    best = 0
    for action in range(len(scores)):
        if scores[action] > scores[best]:
            best = action
    return best


@inline_kernel
def _promise_below(trees: Trees, notes: Activations, tree: int, node: int, action: int) -> float:
    """What the rest of a descent can still score after `action`: 0 if it is untried, and -inf if nothing is left."""
    if not is_legal(trees, tree, node, action):
        return -math.inf
    child = trees.children[tree, node, action]
    return 0.0 if child == NONE else float(notes.promise[tree, child])


@inline_kernel
def _choose_step(
    trees: Trees, notes: Activations, tree: int, node: int, plan: Plan, graph: Program, scores: np.ndarray
) -> None:
    """Score each way on from a node, and note the best."""
    tried = 0
    for action in range(len(scores)):
        tried += trees.children[tree, node, action] != NONE
        scores[action] = trees.logits[tree, node, action]
    likeliest = _largest(scores)
    top, top_prior = scores[likeliest], math.log(trees.prior[tree, node, likeliest])
    if tried > 1 or node == ROOT:  # An only child falls short of no sibling, whatever is read from it.
        read_policy(trees, notes, tree, node, plan, graph, scores)
    if node == ROOT:
        notes.leader[tree] = _largest(scores)
    most_read = -math.inf
    for action in range(len(scores)):
        if trees.children[tree, node, action] != NONE:
            most_read = max(most_read, scores[action] - trees.logits[tree, node, action])
    notes.promise[tree, node] = -math.inf
    for action in range(len(scores)):
        score = _promise_below(trees, notes, tree, node, action)
        if score == -math.inf:
            continue
        logit, is_tried = trees.logits[tree, node, action], trees.children[tree, node, action] != NONE
        log_prior = logit - top + top_prior
        shortfall = math.log1p(most_read - (scores[action] - logit)) if is_tried and tried > 1 else 0.0
        leads = is_tried and node == ROOT and action == notes.leader[tree]
        features = 1.0, log_prior, 0.0 if is_tried else log_prior, shortfall, 1.0 if leads else 0.0
        for index in range(_FEATURES):
            score += notes.step_weights[tree, index] * features[index]
        if not score <= notes.promise[tree, node]:  # A NaN is kept too, so that the search stops.
            notes.promise[tree, node], notes.next_action[tree, node] = score, action
            for index in range(_FEATURES):
                notes.next_step[tree, node, index] = features[index]


@lean_kernel
def rank_frontier(
    trees: Trees, notes: Activations, tree: int, node: int, plan: Plan, graph: Program, scores: np.ndarray
) -> None:
    """After a line that ends at `node`, update the promise of every node up to the root, and note what it changed."""
    if node == ROOT:
        copy(notes.embedding[tree, ROOT], port(graph, STEER, 0, 0), notes.embedding.shape[2])
        run(graph, STEER, 1)
        copy(port(graph, STEER, 1, 0), notes.step_weights[tree], _FEATURES)
        notes.intercept[tree] = port(graph, STEER, 1, 0)[_FEATURES]
    first, leader = notes.line[tree, 1], notes.leader[tree]
    notes.line_length[tree, first] = node - first + (node != ROOT)
    while node != NONE:
        if plan.best_first:
            _choose_step(trees, notes, tree, node, plan, graph, scores)
        else:
            for action in range(len(scores)):
                scores[action] = _promise_below(trees, notes, tree, node, action)
            notes.promise[tree, node] = scores[_largest(scores)]  # Sampling needs only to know what is exhausted.
        node = trees.parent[tree, node]
    notes.changed_mind[tree, first] = first != ROOT and notes.leader[tree] != leader
    if first != ROOT and notes.promise[tree, ROOT] + notes.intercept[tree] < plan.min_log_odds:
        notes.promise[tree, ROOT] = -math.inf  # No line is worth its cost, so the search ends.


@inline_kernel
def descent_action(
    trees: Trees,
    notes: Activations,
    tree: int,
    node: int,
    plan: Plan,
    graph: Program,
    streams: np.ndarray,
    scores: np.ndarray,
) -> int:
    """The next step towards the most promising untried action or, as in the paper, a draw from the tree policy."""
    if plan.best_first:
        for index in range(_FEATURES):
            notes.descent[tree, trees.size[tree], index] += notes.next_step[tree, node, index]
        return NONE if math.isnan(notes.promise[tree, node]) else int(notes.next_action[tree, node])
    if plan.root_first and node == ROOT:
        for action in range(len(scores)):
            untried = trees.children[tree, ROOT, action] == NONE
            scores[action] = trees.logits[tree, ROOT, action] if untried else -math.inf
        if scores[_largest(scores)] > -math.inf:
            return _largest(scores)
    read_policy(trees, notes, tree, node, plan, graph, scores)
    for action in range(len(scores)):
        scores[action] += _promise_below(trees, notes, tree, node, action)
    softmax(scores)
    return choose(streams, tree, scores)


@inline_kernel
def line_action(trees: Trees, tree: int, node: int, plan: Plan, streams: np.ndarray, scores: np.ndarray) -> int:
    """The model-free policy's choice, with a bonus for repeating the last action."""
    for action in range(len(scores)):
        scores[action] = trees.logits[tree, node, action] + plan.persistence * (action == trees.action[tree, node])
    if plan.best_first:
        return _largest(scores)
    softmax(scores)
    return choose(streams, tree, scores)


@inline_kernel
def _same_state(trees: Trees, tree: int, node: int, other: int) -> bool:
    for index in range(trees.states.shape[2]):
        if trees.states[tree, node, index] != trees.states[tree, other, index]:
            return False
    return True


@inline_kernel
def close_loop(trees: Trees, tree: int, node: int, plan: Plan) -> bool:
    """If a node repeats the state of an ancestor, leave it no action, and give it the value of going round for ever.

    Whatever else could follow it can follow the ancestor. Without a discount, going round stops at the time limit.
    """
    ancestor, lap, steps = node, 0.0, 0
    while ancestor != ROOT:
        lap, steps = trees.reward[tree, ancestor] + plan.discount * lap, steps + 1
        ancestor = trees.parent[tree, ancestor]
        if _same_state(trees, tree, node, ancestor):
            trees.value[tree, node] = lap / (1 - plan.discount**steps if plan.discount < 1 else steps / plan.time_limit)
            for action in range(trees.logits.shape[2]):
                trees.logits[tree, node, action], trees.prior[tree, node, action] = -math.inf, 0
            return True
    return False
