"""The hand-designed rules for choosing which action to follow down the tree.

Equation numbers are those of Macfarlane, Roijers and van Hoof (2022), with the corrections in docs/departures.md.
Every function looks at one node of one tree. `scores` is scratch space of one number per action.
"""

import math

import numpy as np

from lessons_lib.compiled import inline_kernel
from lessons_lib.search.plan import Plan
from lessons_lib.search.streams import argmax, exponentiate, uniform
from lessons_lib.search.tree import NONE, ROOT, Trees

#: What a Q scales to while every Q in the tree is the same.
FLAT_VALUE = 0.5


@inline_kernel
def is_legal(trees: Trees, tree: int, node: int, action: int) -> bool:
    return bool(trees.logits[tree, node, action] != -math.inf)


@inline_kernel
def visits_of(trees: Trees, tree: int, child: int) -> int:
    return int(trees.visits[tree, child]) if child > ROOT else 0


@inline_kernel
def edge_value(trees: Trees, tree: int, child: int, discount: float) -> float:
    """Q = r + γ W / N."""
    return float(trees.reward[tree, child] + discount * trees.value_sum[tree, child] / trees.visits[tree, child])


@inline_kernel
def scaled_value(trees: Trees, tree: int, child: int, discount: float) -> float:
    """Q scaled to [0, 1] by the tree's bounds (eq. 33)."""
    lowest, highest = trees.bounds[tree, 0], trees.bounds[tree, 1]
    if highest - lowest < 1e-9:  # Sums of equal rewards can differ by rounding, which must not be blown up.
        return FLAT_VALUE
    return float((edge_value(trees, tree, child, discount) - lowest) / (highest - lowest))


@inline_kernel
def uct_action(trees: Trees, tree: int, node: int, plan: Plan, streams: np.ndarray) -> int:
    """An untried action at random, and when there is none the best Q + c √(ln Σ N / N) (eq. 14, 16)."""
    actions = trees.children.shape[2]
    untried = total = 0
    for action in range(actions):
        child = trees.children[tree, node, action]
        untried += child == NONE and is_legal(trees, tree, node, action)
        total += visits_of(trees, tree, child)
    if untried:
        skip = int(untried * uniform(streams, tree))
        for action in range(actions):
            skip -= trees.children[tree, node, action] == NONE and is_legal(trees, tree, node, action)
            if skip < 0:
                return action
    best, best_score, log_total = NONE, -math.inf, math.log(total)
    for action in range(actions):
        child = trees.children[tree, node, action]
        if child > ROOT:
            bonus = plan.exploration * math.sqrt(log_total / trees.visits[tree, child])
            score = scaled_value(trees, tree, child, plan.discount) + bonus
            if best == NONE or score > best_score:
                best, best_score = action, score
    return best


@inline_kernel
def _log1p(x: float) -> float:
    """ln(1 + x). At ordinary budgets x is tiny, and the series is as exact as the library call and far quicker."""
    return x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))) if x < 0.004 else math.log1p(x)


@inline_kernel
def puct_action(trees: Trees, tree: int, node: int, plan: Plan) -> int:
    """The best Q + P √N(s) / (1 + N(s, a)) (c1 + ln((N(s) + c2 + 1) / c2)), with Q = 0 if untried (eq. 21, 22, 24)."""
    visits = trees.visits[tree, node]
    weight = math.sqrt(visits) * (plan.exploration + _log1p((visits + 1) / plan.exploration_base))
    best, best_score = NONE, -math.inf
    for action in range(trees.children.shape[2]):
        if is_legal(trees, tree, node, action):
            child = trees.children[tree, node, action]
            score = weight * trees.prior[tree, node, action]
            if child > ROOT:
                score = score / (1 + trees.visits[tree, child]) + scaled_value(trees, tree, child, plan.discount)
            if best == NONE or score > best_score:
                best, best_score = action, score
    return best


@inline_kernel
def improved_logits(trees: Trees, tree: int, node: int, plan: Plan, scores: np.ndarray) -> None:
    """Write logits + σ(completed Q), the improved policy of Danihelka et al. (2022).

    An untried action's Q is completed by a mix of the node's own value and the prior-weighted Q of those tried.
    σ scales the completed Q to [0, 1], and multiplies by (c_visit + max N) c_scale.
    """
    total = most = 0
    tried_prior = tried_value = 0.0
    for action in range(len(scores)):
        child = trees.children[tree, node, action]
        if child > ROOT:
            scores[action] = edge_value(trees, tree, child, plan.discount)
            prior = max(trees.prior[tree, node, action], 1e-37)
            tried_prior, tried_value = tried_prior + prior, tried_value + prior * scores[action]
            total, most = total + trees.visits[tree, child], max(most, trees.visits[tree, child])
    mixed = trees.value[tree, node]
    if total:
        mixed = (mixed * tried_prior + total * tried_value) / ((total + 1) * tried_prior)
    lowest, highest = math.inf, -math.inf
    for action in range(len(scores)):
        scores[action] = completed = mixed if trees.children[tree, node, action] == NONE else scores[action]
        if is_legal(trees, tree, node, action):
            lowest, highest = min(lowest, completed), max(highest, completed)
    weight = (plan.visit_offset + most) * plan.value_weight / max(highest - lowest, 1e-8)
    for action in range(len(scores)):
        scores[action] = trees.logits[tree, node, action] + weight * (scores[action] - lowest)


@inline_kernel
def halving_visits(considered: int, budget: int, simulation: int) -> int:
    """Sequential halving: how many visits the root action that gets this simulation has had so far.

    Each phase shares an equal part of the budget among the actions still considered, then keeps the better half.
    """
    if considered <= 2:
        return simulation // 2 if considered == 2 else simulation
    phases, visits = math.ceil(math.log2(considered)), 0
    while True:
        rounds = max(1, budget // (phases * considered))
        if simulation < rounds * considered:
            return visits + simulation // considered
        simulation, visits = simulation - rounds * considered, visits + rounds
        considered = max(2, considered // 2)


@inline_kernel
def _is_eligible(trees: Trees, tree: int, action: int, visits: int) -> bool:
    return (visits_of(trees, tree, trees.children[tree, ROOT, action]) == visits) & is_legal(trees, tree, ROOT, action)


@inline_kernel
def best_with_visits(trees: Trees, tree: int, plan: Plan, gumbels: np.ndarray, visits: int, scores: np.ndarray) -> int:
    """Among root actions with exactly `visits` visits, the best by Gumbel noise plus improved logit."""
    best, rivals = NONE, 0
    for action in range(len(scores)):
        if _is_eligible(trees, tree, action, visits):
            best, rivals = action, rivals + 1
    if rivals == 1:
        return best
    improved_logits(trees, tree, ROOT, plan, scores)
    for action in range(len(scores)):
        scores[action] += gumbels[action] if _is_eligible(trees, tree, action, visits) else -math.inf
    return argmax(scores)


@inline_kernel
def gumbel_action(
    trees: Trees, tree: int, node: int, plan: Plan, gumbels: np.ndarray, budget: int, scores: np.ndarray
) -> int:
    """Sequential halving at the root. Below it, the action whose share of visits lags the improved policy most."""
    if node == ROOT:
        legal = 0
        for action in range(len(scores)):
            legal += is_legal(trees, tree, ROOT, action)
        visits = halving_visits(min(plan.considered, legal), budget, trees.spent[tree])
        return best_with_visits(trees, tree, plan, gumbels, visits, scores)
    if trees.visits[tree, node] == 1:  # With nothing tried, the improved policy is the network's.
        return argmax(trees.logits[tree, node])
    improved_logits(trees, tree, node, plan, scores)
    total, visits = exponentiate(scores), trees.visits[tree, node]
    for action in range(len(scores)):  # π' - N(s, a) / N(s), multiplied by both denominators.
        scores[action] = visits * scores[action] - total * visits_of(trees, tree, trees.children[tree, node, action])
    return argmax(scores)  # The lags add up to more than 0, which is the lag of an illegal action.


@inline_kernel
def with_virtual_loss(reward: float, discount: float, total: float, visits: int, losses: int) -> float:
    """An edge's mean return, as if it had also lost `losses` more games. With no games at all it is 0."""
    return (visits * reward + discount * total - losses) / max(visits + losses, 1)


@inline_kernel
def alphago_action(trees: Trees, tree: int, node: int, plan: Plan) -> int:
    """The best (1 - λ) W_v / N_v + λ W_r / N_r + c P √Σ N / (1 + N) (Silver et al. 2016)."""
    total = 0
    for action in range(trees.children.shape[2]):
        child = trees.children[tree, node, action]
        if child > ROOT:
            total += trees.visits[tree, child] + plan.virtual_loss * trees.in_flight[tree, child]
    weight = plan.exploration * math.sqrt(max(total, 1))  # At 0 the first visit would ignore the prior.
    best, best_score = NONE, -math.inf
    for action in range(trees.children.shape[2]):
        if is_legal(trees, tree, node, action):
            child = trees.children[tree, node, action]
            score = weight * trees.prior[tree, node, action]
            if child > ROOT:
                reward, losses = trees.reward[tree, child], plan.virtual_loss * trees.in_flight[tree, child]
                visits, rollouts = trees.visits[tree, child], trees.rollout_visits[tree, child]
                by_network = with_virtual_loss(reward, plan.discount, trees.value_sum[tree, child], visits, losses)
                by_rollout = with_virtual_loss(reward, plan.discount, trees.rollout_sum[tree, child], rollouts, losses)
                score = score / (1 + visits + losses) + (1 - plan.mixing) * by_network + plan.mixing * by_rollout
            if best == NONE or score > best_score:
                best, best_score = action, score
    return best
