"""The one search loop: select, expand, evaluate, back up.

A round adds a leaf to each tree of a block, so that the network sees the leaves as one batch.
"""

import math
from typing import NamedTuple

import numpy as np

from lessons_lib.compiled import inline_kernel, lean_kernel, natural
from lessons_lib.problems.rules import Rules, call_legal, call_observe, call_score, call_step
from lessons_lib.search.dense import copy, load_weights, port, run
from lessons_lib.search.frontier import close_loop, descent_action, line_action, rank_frontier
from lessons_lib.search.learned import Activations, pass_messages, read_policy
from lessons_lib.search.plan import ALPHAGO, GUMBEL, LEARNED, PUCT, UCT, Plan
from lessons_lib.search.selection import (
    alphago_action,
    best_with_visits,
    edge_value,
    gumbel_action,
    improved_logits,
    is_legal,
    puct_action,
    uct_action,
    visits_of,
)
from lessons_lib.search.streams import choose, first_position, normal, softmax, uniform
from lessons_lib.search.tracing import Program
from lessons_lib.search.tree import NONE, ROOT, Trees

#: The network's input and outputs.
OBSERVATION, LOGITS, VALUE, EMBEDDING = range(4)
#: What `advance` returns when it is not asking for rows to be evaluated.
FINISHED, NOT_FINITE, NO_LEGAL_ACTION = 0, -1, -2


class Job(NamedTuple):
    """The inputs, scratch space and results of searching B trees."""

    roots: np.ndarray  # [B, state_size]
    budgets: np.ndarray  # [B]
    root_noise: np.ndarray  # [B, A] Gamma draws for PUCT, Gumbel draws for GUMBEL
    rollout_weights: np.ndarray  # [features] of the rollout policy
    streams: np.ndarray  # [B] random streams
    leaves: np.ndarray  # [lanes + 1, 4] tree, node, network row and action of each leaf in this round, ended by NONE
    walking: np.ndarray  # [lanes] scratch for the lanes that are still on their way down
    mask: np.ndarray  # [A] scratch
    scores: np.ndarray  # [A] scratch
    state: np.ndarray  # [state_size + 1] scratch for a state and a reward
    channels: np.ndarray  # [2, H] scratch
    actions: np.ndarray  # [B] result: the best action
    policy: np.ndarray  # [B, A] result: the search's policy


@inline_kernel
def _select(trees: Trees, notes: Activations, job: Job, plan: Plan, graph: Program, count: int) -> None:
    """Walk `count` lanes down, each to an untried action, or to a leaf that is visited again, with action NONE.

    They take turns, a level at a time. A choice must wait for the one above it, but the processor can work on the
    choices of several trees at once.
    """
    while count:
        going_on = 0
        for turn in range(count):
            lane = natural(job.walking[turn])
            tree, node = natural(job.leaves[lane, 0]), natural(job.leaves[lane, 1])
            if trees.terminal[tree, node]:
                action = NONE
            elif plan.rule == UCT:
                action = uct_action(trees, tree, node, plan, job.streams)
            elif plan.rule == PUCT:
                action = puct_action(trees, tree, node, plan)
            elif plan.rule == GUMBEL:
                action = gumbel_action(trees, tree, node, plan, job.root_noise[tree], job.budgets[tree], job.scores)
            elif plan.rule == LEARNED:
                action = descent_action(trees, notes, tree, node, plan, graph, job.streams, job.scores)
            elif node == ROOT or trees.visits[tree, node] > plan.expansion_threshold:
                action = alphago_action(trees, tree, node, plan)
            else:
                action = NONE
            child = NONE if action < 0 else trees.children[tree, node, action]
            job.leaves[lane, 1], job.leaves[lane, 3] = max(node, child), action  # A child is numbered after its parent.
            job.walking[going_on] = lane
            going_on += child != NONE
        count = going_on


@inline_kernel
def _expand(trees: Trees, job: Job, rules: Rules, tree: int, parent: int, action: int) -> int:
    """Add the node that `action` leads to, which takes one simulator transition. With no parent, add the root."""
    node = natural(trees.size[tree])
    trees.size[tree] += 1
    trees.parent[tree, node], trees.action[tree, node] = parent, action
    state = trees.states[tree, node]
    if parent < ROOT:
        copy(job.roots[tree], state, len(state))
    else:
        trees.children[tree, parent, natural(action)] = node
        copy(trees.states[tree, parent], state, len(state))
        trees.terminal[tree, node] = call_step(rules.step, (state, action, trees.reward[tree, node:])) != 0
        trees.calls[tree] += 1
    if not trees.terminal[tree, node]:
        call_legal(rules.legal, (state, job.mask))
    for option in range(len(job.mask)):
        trees.children[tree, node, option] = NONE
        trees.logits[tree, node, option] = 0 if job.mask[option] and not trees.terminal[tree, node] else -math.inf
    return int(node)


@inline_kernel
def _observe(trees: Trees, job: Job, rules: Rules, plan: Plan, tree: int, node: int, into: np.ndarray) -> None:
    """The only way from a state to a network. Noise is drawn once for each node."""
    size = trees.observations.shape[2]
    call_observe(rules.observe, (trees.states[tree, node], into))
    if plan.noise > 0:
        for index in range(size):
            into[index] += plan.noise * normal(job.streams, tree)
    if node < trees.observations.shape[1]:
        copy(into, trees.observations[tree, node], size)


@inline_kernel
def _take_evaluation(
    trees: Trees, notes: Activations, job: Job, plan: Plan, network: Program, tree: int, node: int, row: int
) -> bool:
    """Store the network's view of a new node, with the prior renormalised over legal actions. False if not finite."""
    logits = port(network, 0, LOGITS, row)
    trees.value[tree, node] = check = port(network, 0, VALUE, row)[0]
    for action in range(len(job.scores)):
        if is_legal(trees, tree, node, action):
            trees.logits[tree, node, action] = logits[action]
            check += logits[action]
        job.scores[action] = trees.logits[tree, node, action] / plan.prior_temperature
    softmax(job.scores)
    copy(job.scores, trees.prior[tree, node], len(job.scores))
    if plan.rule == LEARNED:
        copy(port(network, 0, EMBEDDING, row), notes.embedding[tree, node], notes.embedding.shape[2])
    elif node == ROOT and plan.root_noise_share > 0:
        # Gamma draws that are normalised over the legal actions are a Dirichlet draw over them (eq. 36).
        total = 0.0
        for action in range(len(job.scores)):
            job.scores[action] = (job.root_noise[tree, action] + 1e-300) * is_legal(trees, tree, ROOT, action)
            total += job.scores[action]
        for action in range(len(job.scores)):
            prior = trees.prior[tree, ROOT, action]
            trees.prior[tree, ROOT, action] += plan.root_noise_share * (job.scores[action] / total - prior)
    return math.isfinite(check)


@inline_kernel
def _rollout(trees: Trees, job: Job, rules: Rules, plan: Plan, tree: int, node: int) -> tuple[float, bool]:
    """Play on from a node without adding to the tree. Return the discounted return, and whether play ended."""
    if trees.terminal[tree, node]:
        return 0.0, True
    state, reward = job.state[:-1], job.state[-1:]
    copy(trees.states[tree, node], state, len(state))
    total, weight = 0.0, 1.0
    for _ in range(plan.rollout_limit):
        if plan.charge_rollouts:
            if trees.spent[tree] >= job.budgets[tree]:
                break
            trees.spent[tree] += 1
        call_legal(rules.legal, (state, job.mask))
        legal = 0
        for action in range(len(job.mask)):
            legal += job.mask[action]
        if legal == 0:
            break
        if plan.rollout_policy:
            call_score(plan.rollout_policy, (state, job.rollout_weights, job.scores))
            for action in range(len(job.mask)):
                job.scores[action] = job.scores[action] if job.mask[action] else -math.inf
            softmax(job.scores)
            chosen = max(choose(job.streams, tree, job.scores), 0)
        else:
            skip, chosen = int(legal * uniform(job.streams, tree)), 0
            for action in range(len(job.mask)):  # Counting, because a branch here would be mispredicted.
                skip -= job.mask[action]
                chosen += skip >= 0
        terminated = call_step(rules.step, (state, chosen, reward))
        trees.calls[tree] += 1
        total, weight = total + weight * reward[0], weight * plan.discount
        if terminated:
            return total, True
    return total, False


@inline_kernel
def _back_up(trees: Trees, plan: Plan, tree: int, node: int) -> None:
    """Add the leaf's value, seen through the rewards on the way, to every node up to the root."""
    value = trees.value[tree, node]
    while True:
        trees.visits[tree, node] += 1
        trees.value_sum[tree, node] += value
        if node == ROOT:
            return
        if plan.lowest > plan.highest:
            mean = edge_value(trees, tree, node, plan.discount)
            trees.bounds[tree, 0] = min(trees.bounds[tree, 0], mean)
            trees.bounds[tree, 1] = max(trees.bounds[tree, 1], mean)
        value = trees.reward[tree, node] + plan.discount * value
        node = natural(trees.parent[tree, node])


@inline_kernel
def _back_up_rollout(trees: Trees, plan: Plan, tree: int, node: int, outcome: float, counts: bool) -> None:
    """AlphaGo's second set of statistics. This also takes back the simulation's virtual loss."""
    while node != NONE:
        trees.in_flight[tree, node] -= 1
        trees.rollout_visits[tree, node] += counts
        trees.rollout_sum[tree, node] += counts * outcome
        outcome = trees.reward[tree, node] + plan.discount * outcome
        node = trees.parent[tree, node]


@inline_kernel
def _finish_round(
    trees: Trees, notes: Activations, job: Job, rules: Rules, plan: Plan, network: Program, graph: Program
) -> int:
    """Evaluate and back up the waiting leaves."""
    for lane in range(len(job.leaves)):
        tree, node, row = job.leaves[lane, 0], natural(job.leaves[lane, 1]), job.leaves[lane, 2]
        if tree < 0:
            break
        playable = trees.terminal[tree, node]
        for action in range(len(job.mask)):
            playable |= is_legal(trees, tree, node, action)
        if not playable:
            return NO_LEGAL_ACTION
        if row != NONE and not _take_evaluation(trees, notes, job, plan, network, tree, node, row):
            return NOT_FINITE
        if plan.rule == LEARNED:
            # Lines are short enough that even a small budget buys two of them.
            longest = min(plan.line_length, (job.budgets[tree] + 1) // 2)
            ended = trees.terminal[tree, node] or (plan.close_loops and close_loop(trees, tree, node, plan))
            is_long = node - notes.line[tree, 1] + 1 >= longest or trees.spent[tree] >= job.budgets[tree]
            if node == ROOT or ended or is_long:
                pass_messages(trees, notes, tree, node, plan, graph, job.channels)
                rank_frontier(trees, notes, tree, node, plan, graph, job.scores)
                node = NONE
            notes.line[tree, 0] = node
            continue
        if node != ROOT and (plan.rule == UCT or plan.rule == ALPHAGO):
            outcome, ended = _rollout(trees, job, rules, plan, tree, node)
            if plan.rule == UCT:
                trees.value[tree, node] = outcome
            else:
                _back_up_rollout(trees, plan, tree, node, outcome, ended)
        _back_up(trees, plan, tree, node)
    return FINISHED


@inline_kernel
def _next_edge(trees: Trees, notes: Activations, job: Job, plan: Plan, graph: Program, tree: int) -> tuple[int, int]:
    """Go on with the learned rule's line if one is growing. Otherwise stand at the root, with no action chosen."""
    if plan.rule == LEARNED:
        node = notes.line[tree, 0]
        if node != NONE:
            return node, line_action(trees, tree, node, plan, job.streams, job.scores)
        notes.line[tree, 1] = trees.size[tree]
    return ROOT, NONE


@inline_kernel
def _add_virtual_loss(trees: Trees, tree: int, node: int) -> None:
    while node != NONE:
        trees.in_flight[tree, node] += 1
        node = trees.parent[tree, node]


@inline_kernel
def _start_round(
    trees: Trees,
    notes: Activations,
    job: Job,
    rules: Rules,
    plan: Plan,
    network: Program,
    graph: Program,
    first: int,
    last: int,
) -> int:
    """Select and expand in every tree that has budget left. Return the number of rows for the network."""
    lanes = rows = 0
    for turn in range(plan.parallel):
        first_lane, walkers = lanes, 0
        for tree in range(natural(first), last):
            node = action = NONE
            if trees.size[tree]:
                exhausted = plan.rule == LEARNED and notes.promise[tree, ROOT] == -math.inf
                unevaluated = turn > 0 and trees.visits[tree, ROOT] == 0
                if exhausted or unevaluated or trees.spent[tree] >= job.budgets[tree]:
                    continue
                node, action = _next_edge(trees, notes, job, plan, graph, tree)
                if node == ROOT and action == NONE:
                    job.walking[walkers] = lanes
                    walkers += 1
            job.leaves[lanes, 0], job.leaves[lanes, 1], job.leaves[lanes, 3] = tree, node, action
            lanes += 1
        _select(trees, notes, job, plan, graph, walkers)
        for lane in range(natural(first_lane), lanes):
            tree, node, action = natural(job.leaves[lane, 0]), job.leaves[lane, 1], job.leaves[lane, 3]
            is_new = node == NONE or action != NONE
            if plan.rule == LEARNED and not is_new:
                return NOT_FINITE
            trees.spent[tree] += node != NONE  # A leaf visited again costs no transition, but the search must end.
            node = natural(_expand(trees, job, rules, tree, node, action) if is_new else node)
            if plan.rule == ALPHAGO and node != ROOT:
                _add_virtual_loss(trees, tree, node)
            job.leaves[lane, 1], job.leaves[lane, 2] = node, NONE
            if is_new and plan.rule != UCT and not trees.terminal[tree, node]:
                _observe(trees, job, rules, plan, tree, node, port(network, 0, OBSERVATION, rows))
                job.leaves[lane, 2] = rows
                rows += 1
    job.leaves[lanes, 0] = NONE
    return rows


@inline_kernel
def _decide(trees: Trees, notes: Activations, job: Job, plan: Plan, graph: Program, tree: int) -> None:
    """Read the policy and the best action from the root (eq. 15, 17, 23)."""
    policy, scores, children = job.policy[tree], job.scores, trees.children[tree, ROOT]
    total = most = 0
    for child in children:
        total, most = total + visits_of(trees, tree, child), max(most, visits_of(trees, tree, child))
    if plan.rule == GUMBEL:
        improved_logits(trees, tree, ROOT, plan, policy)
        softmax(policy)
        job.actions[tree] = best_with_visits(trees, tree, plan, job.root_noise[tree], most, scores)
        return
    if plan.rule == LEARNED:
        read_policy(trees, notes, tree, ROOT, plan, graph, policy)
        copy(policy, notes.root_logits[tree], len(policy))
        softmax(policy)
    elif total == 0:
        copy(trees.logits[tree, ROOT], policy, len(policy))
        softmax(policy)
        if plan.rule == UCT:
            job.actions[tree] = choose(job.streams, tree, policy)
            return
    else:
        for action in range(len(policy)):
            policy[action] = visits_of(trees, tree, children[action]) / total
    best = 0
    for action in range(len(policy)):  # Equal visit counts are told apart by Q.
        tried = plan.rule != LEARNED and children[action] != NONE
        scores[action] = edge_value(trees, tree, children[action], plan.discount) if tried else 0
        if policy[action] > policy[best] or (policy[action] == policy[best] and scores[action] > scores[best]):
            best = action
    job.actions[tree] = best


@lean_kernel
def _decide_all(trees: Trees, notes: Activations, job: Job, plan: Plan, graph: Program, first: int, last: int) -> None:
    """One call for the whole block, because passing these arguments costs more than deciding."""
    for tree in range(natural(first), last):
        _decide(trees, notes, job, plan, graph, tree)


@inline_kernel
def _check_shapes(trees: Trees, job: Job) -> None:
    """Once the compiler knows that the arrays agree, it works out a node's place once for all of them."""
    each = trees.parent.shape
    assert each == trees.action.shape == trees.reward.shape == trees.terminal.shape == trees.states.shape[:2]
    assert each == trees.value.shape == trees.visits.shape == trees.value_sum.shape == trees.children.shape[:2]
    assert trees.children.shape == trees.logits.shape == trees.prior.shape
    assert trees.children.shape[2] == len(job.mask) == len(job.scores)
    assert job.leaves.shape[1] == 4 and trees.bounds.shape[1] == 2


@lean_kernel
def advance(
    trees: Trees,
    notes: Activations,
    job: Job,
    rules: Rules,
    plan: Plan,
    network: Program,
    graph: Program,
    seed: int,
    first: int,
    last: int,
) -> int:
    """Search trees `first` to `last` until they are FINISHED, or fail with a negative code.

    A network with no traced steps runs in PyTorch. Then the number of rows that wait in its memory is returned, and
    the caller evaluates them and calls again.
    """
    _check_shapes(trees, job)
    if job.leaves[0, 0] == NONE:
        if first == 0:
            load_weights(network)
            load_weights(graph)
        for tree in range(first, last):
            job.streams[tree] = first_position(seed, tree)
            if trees.size[tree] == 0:
                trees.bounds[tree, 0], trees.bounds[tree, 1] = plan.lowest, plan.highest
    while True:
        status = _finish_round(trees, notes, job, rules, plan, network, graph)
        if status != FINISHED:
            return status
        rows = _start_round(trees, notes, job, rules, plan, network, graph, first, last)
        if rows < 0 or (rows > 0 and len(network.steps) == 0):
            return rows
        if job.leaves[0, 0] == NONE:
            break
        run(network, 0, rows)
    _decide_all(trees, notes, job, plan, graph, first, last)
    return FINISHED
