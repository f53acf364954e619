"""How the learned search is trained: its losses by hand, its critic against exact values, and whole runs."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib import Simulator, evaluate, load_agent, make_problem, train
from lessons_lib.errors import InputError
from lessons_lib.training import tree_losses
from lessons_lib.training.critic import Critic, action_values
from lessons_lib.training.executors import Workers
from lessons_lib.training.grown_trees import best_finished_lines, grow_trees, searched_values
from lessons_lib.training.recipes import gnn

SMALL = {"widths": (16, 16), "critic_batch": 8, "progress": False}


def test_a_prefix_is_scored_by_its_expected_regret_and_cross_entropy():
    legal = torch.tensor([[True, False, True]])
    regrets = tree_losses.regrets_of(torch.tensor([[-3.0, 0.0, -1.0]]), legal)
    assert regrets.tolist() == [[2, 0, 0]]
    log_policy = torch.tensor([[[0.25, 0, 0.75]]]).log()
    worse = 1 / (1 + np.e**2)
    expected = 0.25 * 2 - 0.3 * (worse * np.log(0.25) + (1 - worse) * np.log(0.75))
    assert tree_losses.prefix_losses(log_policy, regrets, legal).item() == pytest.approx(expected)


@given(st.lists(st.floats(0, 9), min_size=2, max_size=12), st.floats(0, 1))
def test_a_choice_is_paid_for_every_later_fall_in_loss(losses, discount):
    falls = -np.diff(losses)
    expected = [sum(discount**k * fall for k, fall in enumerate(falls[step:])) for step in range(len(falls))]
    assert np.allclose(tree_losses.growth_returns(torch.tensor([losses]), discount)[0], expected, atol=1e-4)


def test_the_growth_gradient_is_unbiased():
    """Over every way in which three trees can each make one choice, it averages to the gradient of the mean return."""
    logits, returns = torch.tensor([0.3, -1.0, 0.5], requires_grad=True), torch.tensor([1.0, 4.0, -2.0])
    mean = torch.zeros(3)
    for chosen in map(list, itertools.product(range(3), repeat=3)):
        log_probs, advantages = logits.log_softmax(0)[chosen], tree_losses.leave_one_out(returns[None, chosen])[0]
        loss = tree_losses.growth_loss(log_probs, torch.zeros(3), advantages, torch.ones(3, dtype=bool), 0.0)
        mean += log_probs.sum().exp().item() * torch.autograd.grad(loss, logits)[0]
    assert torch.allclose(-mean, torch.autograd.grad(logits.softmax(0) @ returns, logits)[0], atol=1e-5)


def test_a_stretch_ends_where_the_forecast_first_drops_or_the_tree_does():
    regret, forecast = torch.tensor([[8.0, 7, 3, 2, 2]]), torch.tensor([[2.0, 4, 1, 3, 3]])
    falls, calls = tree_losses.stretches(regret, forecast, sizes=torch.tensor([4]))
    assert (falls.tolist(), calls.tolist()) == ([[5, 4, 1, 0, 0]], [[2, 1, 1, 0, 0]])


def test_the_fitted_gain_stops_where_trying_every_stop_does():
    """Two trees that look alike. News comes with the third call in one of them, and a little with the sixth."""
    regret = torch.tensor([[4.0, 4, 4, 1, 1, 1, 0.4, 0.4], [1.0, 1, 1, 1, 1, 1, 1, 0.9]])
    log_gain = torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.Adam([log_gain], lr=0.05)
    for _ in range(400):
        optimizer.zero_grad()
        stretches = tree_losses.stretches(regret, log_gain.detach().expand(2, 8), torch.tensor([8, 8]))
        tree_losses.stopping_loss(log_gain, *stretches).backward()
        optimizer.step()
    for cost in (0.02, 0.07, 0.3, 0.7):
        stop = [*(log_gain[:-1].exp() < cost).tolist(), True].index(True)
        assert stop == (regret.mean(0) + cost * torch.arange(8)).argmin()


def test_a_rollout_to_the_end_is_the_length_of_the_critics_own_tour():
    agent = load_agent("tsp", "model-free")
    problem, states = agent.problem, agent.problem.instances(3)
    values, legal, calls = action_values(problem, agent.network, states, horizon=20, trace_decay=1.0)
    assert calls == 3 * 9 * 9 and not legal[:, 0].any()
    for first in (1, 6):
        now, total, _ = problem.step(states, [first] * 3)
        for _ in range(8):
            now, rewards, _ = problem.step(now, agent.act(now).actions)
            total += rewards
        assert np.allclose(values[:, first], total, atol=1e-4)


@pytest.mark.parametrize(("reward", "going_on"), [(-1.0, -1.0), (1.0, 51.0)])
def test_among_costs_alone_no_overrated_state_looks_better_than_the_goal(reward, going_on):
    problem = Simulator(lambda rng: np.zeros(1), lambda s, a: (s + 1, reward, a == 1), actions=2, max_steps=9)
    run = train(problem, "critic", iterations=0, **SMALL)
    run.network.register_forward_hook(lambda _, inputs, outputs: (outputs[0], 0 * outputs[1] + 50, outputs[2]))
    critic = Critic(problem, run.settings, run.network, np.random.default_rng(0))
    assert critic.action_values(problem.instances(1)).values.tolist() == [[going_on, reward]]


def test_among_costs_alone_the_critic_meets_endings_from_its_first_update_beside_the_search():
    problem = Simulator(lambda rng: np.zeros(1), lambda s, a: (s + 1, -1.0, bool(s[0] == 34)), actions=2, max_steps=60)
    run = train(problem, budget=2, iterations=0, envs=2, **SMALL)
    recipe = gnn.GNNRecipe(problem, run.settings, run.network, np.random.default_rng(0))
    assert recipe.critic.playing.states.max() < 10
    recipe._take_over_warm_start(np.random.default_rng(0))
    assert recipe.critic.playing.states.max() == 34


def test_the_best_finished_line_of_an_exhausted_tree_is_the_shortest_tour():
    agent = train("tsp", options={"cities": 4}, iterations=0, progress=False).agent
    states = agent.problem.instances(2)
    found = best_finished_lines(grow_trees(agent, states, 15, np.random.default_rng(0), Workers()))
    for cities, best in zip(agent.problem.coordinates(states), found, strict=True):
        for first in (1, 2, 3):
            tours = [[0, first, *rest, 0] for rest in itertools.permutations({1, 2, 3} - {first})]
            shortest = min(np.linalg.norm(np.diff(cities[tour], axis=0), axis=1).sum() for tour in tours)
            assert best[first] == pytest.approx(-shortest)


def test_the_searched_value_in_an_exhausted_tree_is_that_of_the_best_way_to_finish():
    def best(state):
        actions = np.flatnonzero(problem.legal(state[None])[0])
        states, rewards, ended = problem.step(state[None].repeat(len(actions), axis=0), actions)
        return max(
            reward + (0 if end else best(after)) for after, reward, end in zip(states, rewards, ended, strict=True)
        )

    agent = train("tsp", options={"cities": 4}, iterations=0, progress=False).agent
    problem = agent.problem
    grown = grow_trees(agent, problem.instances(2), 15, np.random.default_rng(0), Workers())
    tree, node, values = searched_values(grown)
    assert len(values) == 2 * (1 + 3 + 6)
    assert values == pytest.approx([best(state) for state in grown.trees.states[tree, node]], abs=1e-5)


def test_a_node_has_no_searched_value_until_its_likeliest_action_is_tried():
    agent = train("tsp", iterations=0, progress=False).agent
    grown = grow_trees(agent, agent.problem.instances(60), 1, np.random.default_rng(0), Workers())
    likeliest = agent.act(agent.problem.instances(60), 0).policy.argmax(axis=1)
    tree, node, _ = searched_values(grown)
    assert np.array_equal(tree, np.flatnonzero(grown.trees.action[:, 1] == likeliest)) and len(tree) and not node.any()


@given(st.integers(0, 2**32))
def test_no_searched_value_is_below_that_of_following_the_policy_out_of_the_tree(seed):
    agent = train("tsp", options={"cities": 5}, iterations=0, **SMALL).agent
    grown = grow_trees(agent, agent.problem.instances(8), 12, np.random.default_rng(seed), Workers())
    trees, log_prior = grown.trees, np.where(grown.record.legal, grown.record.log_prior, -np.inf)

    def followed(tree, node):
        child = trees.children[tree, node, log_prior[tree, node].argmax()]
        return trees.value[tree, node] if child < 0 else trees.reward[tree, child] + followed(tree, child)

    assert all(value >= followed(tree, node) - 1e-5 for tree, node, value in zip(*searched_values(grown), strict=True))


def test_with_clear_sight_it_practises_where_it_has_a_choice(monkeypatch):
    def legal(state):
        return np.array([True, state[0] % 4 == 0])

    def spy(agent, roots, *arguments):
        searched.extend(roots[: -gnn.WATCHED, 0])
        return grow_trees(agent, roots, *arguments)

    searched = []
    monkeypatch.setattr(gnn, "grow_trees", spy)
    problem = Simulator(
        lambda rng: [0], lambda state, _: (state + 1, 0.0, state[0] > 10), legal, actions=2, max_steps=12
    )
    train(problem, budget=2, iterations=8, warm_start=0, **SMALL)
    assert np.mean(np.array(searched) % 4 == 0) > 0.8  # They are a quarter of the states that it meets.


@pytest.mark.parametrize(("blur", "unit"), [(0, 0.2), (0.5, 0.7), (100, 2.0)])
def test_the_unit_of_advantage_is_a_close_call_unless_noise_hides_that(blur, unit):
    regrets = torch.tensor([[0, 0.1, 5], [0.2, 0, 3], [0, 0.3, 99], [0, 0.4, 4], [2.35, 0.42, 0], [0, 99, 99]])
    assert regrets[regrets < 99].square().mean().sqrt() == pytest.approx(1.93, abs=0.01)
    assert gnn.advantage_unit(regrets, regrets < 99, torch.tensor([blur, -blur]).float()) == pytest.approx(
        unit, rel=0.04
    )


def test_a_problem_with_no_choice_can_be_trained():
    problem = Simulator(lambda rng: [0], lambda state, action: (state + 1, 1.0, state[0] > 2), actions=1, max_steps=9)
    run = train(problem, budget=4, iterations=4, **SMALL)
    assert evaluate(run.agent, 4, episodes=2, progress=False).mean_return == 4


def corridors():
    """Two corridors, of which one pays at its end. Only action 0 leads on, and noise hides which corridor it is."""

    def step(state, action):
        paying, corridor, depth = state[0], state[1], state[2]
        if depth == 0:
            return np.array([paying, action, 1.0]), 0.0, False
        return (
            np.array([paying, corridor, depth + 1]),
            1.0 * (action == 0 and depth == 3 and corridor == paying),
            action == 1 or depth == 3,
        )

    return Simulator(lambda rng: np.array([rng.integers(2), 0.0, 0.0]), step, actions=2, max_steps=4).with_noise(30)


def test_it_learns_from_rewards_where_to_look_and_neither_half_suffices():
    problem, right = corridors(), {}
    states = problem.instances(400)
    for frozen in (None, "learn_growth", "learn_reading"):
        settings = SMALL | {"critic_batch": 32, "critic_learning_rate": 1e-2, "warm_start": 0.2, "encoder_updates": 1}
        settings |= {"belief_updates": 0, "minibatches": 1} | ({frozen: False} if frozen else {})
        agent = train(problem, budget=4, iterations=90, **settings).agent
        right[frozen] = (agent.act(states, 4).actions == states[:, 0]).mean()
    assert right[None] > 0.95 and right["learn_growth"] < 0.65 and right["learn_reading"] < 0.6


@pytest.mark.parametrize(
    ("agent", "noise", "stop_at"), [("gnn", 0, 3), ("gnn", 0.5, 1), ("gnn", 0.5, 3), ("distilled", 0.5, 4)]
)
def test_a_resumed_run_repeats_an_unbroken_one(agent, noise, stop_at, tmp_path):
    settings = SMALL | {"noise": noise, "iterations": 5} | ({"budget": (3, 6), "envs": 4} if agent == "gnn" else {})
    whole = train("sokoban", agent, **settings)
    train("sokoban", agent, out=tmp_path, callback=lambda run: len(run.history) == stop_at, **settings)
    resumed = train("sokoban", out=tmp_path, resume=True, progress=False)
    for name, weight in whole.network.state_dict().items():
        assert torch.equal(weight, resumed.network.state_dict()[name]), name


def test_shares_of_the_trees_join_into_one_batch():
    agent = train("sokoban", noise=0.5, iterations=0, **SMALL).agent
    states = agent.problem.instances(5)
    grown = grow_trees(agent, states, 6, np.random.default_rng(0), Workers(None, 2))
    assert np.array_equal(grown.trees.states[:, 0], states) and len(grown.root_states) == len(grown.root_beliefs) > 5
    assert torch.allclose(
        agent.network(grown.trees, grown.record)[0].log_policy.exp(), grown.log_policy().exp(), atol=1e-5
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_the_critics_calls_count_in_the_cost_of_training(noise):
    steps = itertools.count()

    def step(state, action):
        next(steps)
        return state + 1, float(action), bool(state[0] > 5)

    problem = Simulator(lambda rng: np.zeros(1), step, actions=2, max_steps=9).with_noise(noise)
    made = []
    run = train(problem, budget=4, iterations=6, envs=4, callback=lambda run: made.append(next(steps)), **SMALL)
    reported = np.diff([record["transitions"] for record in run.history])
    steady = [index for index in range(5) if run.history[index]["warm_start"] == run.history[index + 1]["warm_start"]]
    assert np.array_equal(reported[steady], np.diff(made)[steady] - 1) and len(steady) == 4


def test_the_untrained_agent_can_be_saved_and_is_no_good(tmp_path):
    train("cartpole", noise=10, iterations=0, out=tmp_path, progress=False)
    assert evaluate(load_agent("cartpole", checkpoint=tmp_path), 32, episodes=16, progress=False).mean_return < 50


def test_a_rival_can_have_the_critic_too():
    settings = {"warm_start": 0.5, "warm_start_agent": "distilled", "envs": 4, "steps": 2, "widths": (16, 16)}
    run = train("sokoban", "gumbel", noise=0.5, iterations=6, progress=False, **settings)
    assert "imitation_loss" in run.history[2] and "policy_loss" in run.history[3]


def test_what_would_not_fit_in_memory_is_refused_at_once():
    with pytest.raises(InputError, match="lower the budget"):
        train("tsp", budget=4096, progress=False)
    with pytest.raises(InputError, match="observation size"):
        train(make_problem("tsp", 0.1, cities=200), edge_model="linear", iterations=1, progress=False)


def test_a_setting_of_the_designed_agent_says_whose_it_is():
    for changes in ({"search": {"min_odds": 0.001}}, {"distillation_weight": 1}):
        with pytest.raises(InputError, match="gnn-designed"):
            train("cartpole", iterations=0, progress=False, **changes)
