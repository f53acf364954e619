"""The learned search, against plain recursive readings of its trees."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib import Simulator, make_problem
from lessons_lib.errors import InputError
from lessons_lib.graphnet.pooling import strongest_senders
from lessons_lib.graphnet.search_network import DOUBT_GAIN
from lessons_lib.training.recipes import build_agent, build_network, settings_for

PROBLEMS = [("cartpole", 10), ("sokoban", 0), ("sokoban", 0.5), ("tsp", 0), ("tsp", 0.2)]


def untrained(problem, noise=None, **overrides):
    problem = make_problem(problem, noise)
    settings = settings_for(problem, "gnn", widths=(16, 16), value_scale=2.0, budget=64, **overrides)
    return build_agent(problem, settings, build_network(problem, settings))


def scrambled(problem, noise=None, **constants):
    """An agent with opinions: none of its heads is zero."""
    agent, generator = untrained(problem, noise), torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in agent.network.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return dataclasses.replace(agent, **{"budget_cost": 0.0} | constants)


@pytest.mark.parametrize(("problem", "noise"), [("cartpole", 0), ("sokoban", 0), ("tsp", 0)])
def test_an_untrained_network_ignores_its_tree(problem, noise):
    agent = untrained(problem, noise)
    states = agent.problem.instances(8)
    assert np.allclose(agent.act(states, 20).policy, agent.act(states, 0).policy, atol=1e-6)


def test_an_untrained_network_grows_uniformly():
    agent = untrained("cartpole", 10)
    trees = agent.act(np.zeros((3000, 4)), 2).trees
    assert trees.action[:, 1].mean() == pytest.approx(1 / 2, abs=0.04)
    # The second node has three places to go: the root's other action, and either of the first node's.
    deeper = trees.parent[:, 2] == 1
    assert deeper.mean() == pytest.approx(2 / 3, abs=0.04)
    assert (trees.action[deeper, 2] == trees.action[deeper, 1]).mean() == pytest.approx(1 / 2, abs=0.04)


@pytest.mark.parametrize(("problem", "noise"), PROBLEMS)
def test_going_over_a_finished_tree_gives_what_the_search_read_as_it_grew(problem, noise):
    agent = scrambled(problem, noise)
    decision = agent.act(agent.problem.instances(5), 11, explore=True)
    trees, record = decision.trees, decision.rule.record
    reading, growth = agent.network(trees, record)
    for tree, size in enumerate(trees.size):
        assert np.allclose(
            reading.log_policy[tree, :size].exp().detach(), np.exp(record.log_policy[tree, :size]), atol=1e-4
        )
        assert np.allclose(reading.log_gain[tree, :size].exp().detach(), record.expected_gain[tree, :size], rtol=1e-3)
        for calls in range(size):
            tried = {(trees.parent[tree, node], trees.action[tree, node]) for node in range(1, calls + 1)}
            legal = agent.problem.legal(trees.states[tree, : calls + 1]) & ~trees.terminal[tree, : calls + 1, None]
            offered = set(map(tuple, torch.nonzero(growth[tree, calls] > -1e8).tolist()))
            assert offered == set(map(tuple, np.argwhere(legal))) - tried


def test_the_search_draws_by_the_logits_that_training_differentiates():
    agent = scrambled("tsp", temperature=0.001)
    decision = agent.act(agent.problem.instances(6), 15)
    trees = decision.trees
    logits = agent.network(trees, decision.rule.record)[1].flatten(2)[:, :-1].detach()
    chosen = logits.gather(2, torch.from_numpy(trees.parent * 10 + trees.action)[:, 1:, None].long())[..., 0]
    assert (logits.amax(2) - chosen).max() < 0.02


@given(seed=st.integers(0, 1000), budget=st.integers(1, 25))
def test_pooling_is_a_max_backup_over_the_open_nodes(seed, budget):
    agent, rng = scrambled("sokoban"), np.random.default_rng(seed)
    decision = agent.act(agent.problem.instances(1, seed), budget, seed, explore=True)
    trees, record, size = decision.trees, decision.rule.record, decision.trees.size[0]
    own, weights = rng.normal(size=(1, size, 3)).astype(np.float32), rng.normal(size=(3, 2)).astype(np.float32)
    unit, discount = agent.network.advantage_unit.item(), agent.problem.discount

    def best_below(node, log_path, earned, depth):
        prior = trees.prior[0, node].astype(float)
        untried = prior[trees.children[0, node] < 0].sum() if not trees.terminal[0, node] else 1.0
        advantage = (earned + discount**depth * trees.value[0, node] - trees.value[0, 0]) / unit
        found = [own[0, node] + weights @ [log_path + math.log(untried), advantage]] if untried else []
        for action, child in enumerate(trees.children[0, node]):
            if child > 0:
                paid = earned + discount**depth * trees.reward[0, child]
                found.append(best_below(child, log_path + math.log(prior[action]), paid, depth + 1))
        return np.max(found, axis=0)

    senders, paths, counts = strongest_senders(record, trees.children, np.arange(1), np.array([[size]]), own, weights)
    for action, child in enumerate(trees.children[0, 0]):
        if child > 0:
            expected = best_below(child, math.log(trees.prior[0, 0, action]), trees.reward[0, child], 1)
            found = own[0, senders[0, 0, action], range(3)] + (paths[0, 0, action] * weights).sum(1)
            assert np.allclose(found, expected, rtol=1e-3, atol=1e-3)
            assert counts[0, 0, action] == trees.visits[0, child]


def test_the_agent_sees_nothing_of_a_state_but_its_observation():
    def step(state, action):
        return state + [1 + action, 7 * state[1]], float(action == state[0] % 2), state[0] > 9

    hidden = Simulator(lambda rng: rng.random(2), step, observe=lambda state: state[:1], actions=2, max_steps=9)
    agent = scrambled(hidden, 0.3)
    one, other = (agent.act([[0.0, secret]], 12, seed=3) for secret in (1.0, -5.0))
    assert np.array_equal(one.policy, other.policy) and np.array_equal(one.trees.parent, other.trees.parent)


def test_it_stops_at_the_first_prefix_whose_expected_gain_is_below_the_cost():
    agent = scrambled("sokoban")
    states = agent.problem.instances(40)
    full = agent.act(states, 16)
    gains = full.rule.record.expected_gain
    cost = float(np.median(gains[full.trees.size == 17].min(axis=1)))
    stopped = dataclasses.replace(agent, budget_cost=16 * cost * 1.001).act(states, 16)
    expected = np.where((gains < cost * 1.001).any(axis=1), (gains < cost * 1.001).argmax(axis=1), 16)
    assert np.array_equal(stopped.trees.calls, np.minimum(expected, full.trees.calls))
    assert 0 < (stopped.trees.calls < full.trees.calls).sum() < len(states)


def test_the_stopping_shortcut_multiplies_the_gain_by_a_power_of_the_policys_doubt():
    agent = scrambled("tsp")
    states, shortcut, gains = agent.problem.instances(6), agent.network.stopping_shortcut, []
    for power in (0, 2):
        shortcut.load_state_dict({"weight": torch.tensor([[power / DOUBT_GAIN]]), "bias": torch.zeros(1)})
        decision = agent.act(states, 3, explore=True)
        gains.append(decision.rule.record.expected_gain[:, 3])
    doubt = [sum(p * q for p, q in itertools.permutations(policy, 2)) for policy in decision.policy]
    assert gains[1] / gains[0] == pytest.approx(np.square(doubt), rel=1e-3)


def test_each_tree_keeps_to_its_own_budget_and_to_the_largest_tree_of_training():
    agent = scrambled("cartpole", 2, max_calls=9)
    trees = agent.act(agent.problem.instances(4), np.array([0, 3, 9, 50])).trees
    assert trees.calls.tolist() == [0, 3, 9, 9] and trees.size.tolist() == [1, 4, 10, 10]


def test_a_forced_move_costs_no_call():
    agent = scrambled("tsp")
    states = agent.problem.instances(2)
    for city in range(1, 9):
        states = agent.problem.step(states, [city, city]).states
    decision = agent.act(states, 8)
    assert decision.actions.tolist() == [9, 9] and not decision.trees.calls.any()


@pytest.mark.parametrize("transpositions", [False, True])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_it_goes_on_growing_a_kept_subtree(noise, transpositions):
    agent = scrambled("sokoban", noise, transpositions=transpositions)
    states = agent.problem.instances(12)
    first = agent.act(states, 12)
    states, _, solved = agent.problem.step(states, first.actions)
    kept = first.trees.subtrees(first.actions).take(~solved)
    second = agent.act(states[~solved], 5, reuse=kept)
    assert np.array_equal(second.trees.size, np.maximum(kept.size, 1) + second.trees.calls) and kept.size.max() > 2
    read_again = agent.network(second.trees, second.rule.record)[0].log_policy[:, -1].exp().detach()
    assert np.allclose(read_again, second.policy, atol=1e-4)


def test_one_network_fits_any_number_of_cities():
    agent = scrambled("tsp")
    larger = dataclasses.replace(agent, problem=make_problem("tsp", cities=17))
    assert larger.act(larger.problem.instances(2), 6).trees.calls.tolist() == [6, 6]


def test_a_game_and_a_broken_network_are_refused():
    with pytest.raises(InputError, match="single-player"):
        untrained("tictactoe").act(make_problem("tictactoe").instances(1), 4)
    for part in ("encoder", "embed"):
        agent = scrambled("cartpole")
        with torch.no_grad():
            next(getattr(agent.network, part).parameters()).fill_(math.nan)
        with pytest.raises(FloatingPointError, match="NaN"):
            agent.act(agent.problem.instances(2), 4)
