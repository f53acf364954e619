"""Collection, updates, checkpoints and evaluation."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lessons_lib.errors import InputError
from lessons_lib.problems.catalogue import make_problem
from lessons_lib.search.agents import MCTS, ModelFree
from lessons_lib.storage import INDEX
from lessons_lib.training.checkpoints import load_checkpoint
from lessons_lib.training.collection import collect, start_episodes
from lessons_lib.training.evaluation import Interval, evaluate, interval
from lessons_lib.training.loading import load_agent
from lessons_lib.training.networks import encoder_of
from lessons_lib.training.recipes import TRAINED_AGENTS, settings_for
from lessons_lib.training.recipes.model_free import ModelFreeRecipe
from lessons_lib.training.trainer import latest_return, train
from lessons_lib.training.updates import imitation_loss

SMALL = {"envs": 8, "steps": 6, "budget": (2, 9), "widths": (16, 16), "epochs": 2, "minibatches": 2}


def weights(run):
    return torch.cat([parameter.detach().flatten() for parameter in run.network.parameters()])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("agent", ["model-free", "gnn-designed", "gnn-dropout"])
@pytest.mark.parametrize("problem", ["cartpole", "sokoban", "tsp"])
def test_ppos_first_ratio_is_one(problem, agent, preset):
    run = train(problem, agent, noise=0.1, preset=preset, iterations=3, warm_start=0, **SMALL | {"widths": (16, 16)})
    assert max(record["first_ratio_error"] for record in run.history) < 1e-4
    assert max(record["approx_kl"] for record in run.history) > 0


@pytest.mark.parametrize("agent", TRAINED_AGENTS)
def test_a_seed_repeats_a_run_and_resuming_changes_nothing(agent, tmp_path, read_by):
    chosen = {"noise": 1, "iterations": 5, "warm_start": 0.2, **read_by(agent, SMALL)}
    chosen |= {"replay": 2} if agent in ("alphazero", "gumbel") else {}
    whole = train("cartpole", agent, **chosen)
    for stop in (1, 3):
        train("cartpole", agent, out=tmp_path / str(stop), callback=lambda run, n=stop: len(run.history) == n, **chosen)
        assert torch.equal(weights(train("cartpole", out=tmp_path / str(stop), resume=True)), weights(whole))
    assert not torch.equal(weights(train("cartpole", agent, seed=1, **chosen)), weights(whole))
    loaded, states = load_agent("cartpole", checkpoint=tmp_path / "3"), whole.problem.instances(9)
    np.testing.assert_array_equal(loaded.act(states, 7).policy, whole.agent.act(states, 7).policy)


def test_a_warm_start_resumes_as_it_began_when_the_defaults_have_changed(tmp_path, monkeypatch):
    chosen = {"iterations": 4, "warm_start": 0.7, "budget": 2, "envs": 2, "steps": 2, "widths": 8}
    whole = train("cartpole", "gumbel", **chosen)
    train("cartpole", "gumbel", out=tmp_path, callback=lambda run: True, **chosen)
    monkeypatch.setitem(ModelFreeRecipe.tuned, "cartpole", {"envs": 3, "learning_rate": 0.5})
    assert torch.equal(weights(train("cartpole", out=tmp_path, resume=True)), weights(whole))


def test_partial_message_dropout_trains_differently_from_full():
    runs = [train("cartpole", "gnn-dropout", dropout=d, iterations=1, **SMALL) for d in (0.3, 1.0)]
    assert not torch.equal(*map(weights, runs))


@pytest.mark.parametrize(("agent", "iterations"), [("model-free", 15), ("alphazero", 30), ("gumbel", 30)])
def test_agents_learn_cartpole(agent, iterations):
    run = train("cartpole", agent, iterations=iterations, budget=8)
    assert evaluate(ModelFree(run.problem, run.network), 0, 20).mean_return > 80  # Random play scores 22.


def test_the_papers_network_learns_to_read_a_tree_through_noise():
    chosen = {"backed_up_values": False, "budget": 16, "iterations": 25, "steps": 16, "graph_learning_rate": 3e-3}
    run = train("cartpole", "gnn-designed", noise=10, **chosen)
    assert evaluate(run.agent, 16, 20).mean_return > 80


def test_value_targets_bootstrap_at_truncation_and_not_at_termination():
    problem, rng = make_problem("cartpole"), np.random.default_rng(0)
    agent = ModelFree(problem, lambda seen: (seen[:, :2] * 0.0, 100 * seen[:, 0].abs()))
    episodes = start_episodes(problem, 3, (0, 0), rng)
    episodes.states[:] = [[1, 0, 0, 0], [2, 0, 0.2, 5], [1.5, 0, 0, 0]]  # Cut off, falling, and going on.
    episodes.lengths[0] = 499
    batch, after = collect(agent, episodes, settings_for(problem, "model-free", steps=1), seed=0)
    np.testing.assert_allclose(batch.value_targets, [1 + problem.discount * 100, 1, 1 + problem.discount * 150])
    assert after.lengths.tolist() == [0, 0, 1] and len(batch.finished) == 2


def test_a_budget_range_covers_both_its_ends():
    budgets = start_episodes(make_problem("cartpole"), 2000, (0, 16), np.random.default_rng(0)).budgets
    assert set(budgets) == set(range(17))


def test_imitation_is_kl_from_the_tree_policy_and_leaves_it_alone():
    target = torch.tensor([[0.9, 0.1]], requires_grad=True)
    loss = imitation_loss(target, torch.zeros(1, 2, requires_grad=True))
    loss.backward()
    assert loss.item() == pytest.approx(0.368, abs=1e-3) and target.grad is None


@pytest.mark.parametrize("agent", TRAINED_AGENTS)
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(agent, tmp_path, read_by):
    def poison(run):
        if len(run.history) == 3:
            next(encoder_of(run.network).parameters()).data[0, 0] = float("nan")

    with pytest.raises(FloatingPointError, match="last good checkpoint"):
        train("cartpole", agent, iterations=9, out=tmp_path, save_every=0, callback=poison, **read_by(agent, SMALL))
    assert load_checkpoint(tmp_path).record["iterations"] == 2
    assert len(train("cartpole", out=tmp_path, resume=True).history) == 9


def test_a_network_that_returns_nan_is_reported_by_the_search():
    run = train("cartpole", "gnn-designed", iterations=1, **SMALL)
    for parameter in (
        run.network.gap_weight.weight,
        run.network.expansion_head.bias,
        run.network.encoder.value_head.bias,
    ):
        kept = parameter.data.clone()
        parameter.data[:] = float("nan")
        for budget in (6, 60):
            with pytest.raises(FloatingPointError):
                run.agent.act(run.problem.instances(2), budget)
        parameter.data[:] = kept


@pytest.fixture
def folder(tmp_path):
    train("sokoban", "gnn-designed", iterations=1, warm_start=0, out=tmp_path, **SMALL)
    return tmp_path


def test_a_checkpoint_is_never_overwritten_or_resumed_as_something_else(folder):
    before = (folder / INDEX).read_bytes()
    for chosen, message in [
        ({}, "already holds"),
        ({"resume": True, "noise": 2}, "has noise 0"),
        ({"resume": True, "agent": "gumbel"}, "holds the gnn-designed agent"),
        ({"resume": True, "budget": 3}, "has budget"),
    ]:
        with pytest.raises(InputError, match=message):
            train("sokoban", out=folder, **chosen)
    assert (folder / INDEX).read_bytes() == before
    assert len(train("sokoban", out=folder, resume=True, iterations=3).history) == 3


def test_a_mismatched_checkpoint_is_named(folder):
    with pytest.raises(InputError, match="trained on sokoban, not tsp"):
        load_agent("tsp", checkpoint=folder)
    with pytest.raises(InputError, match="holds the gnn-designed agent, not alphazero"):
        load_agent("sokoban", "alphazero", folder)
    with pytest.raises(InputError, match="does not fit"):
        load_agent("sokoban", checkpoint=folder, size=8)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.safetensors", lambda data: data[:-5], "checksum"),
        ("*.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (INDEX, lambda data: data[:50], "corrupt"),
        (INDEX, lambda data: b"[]", "corrupt"),
        (INDEX, lambda data: data.replace(b'"discount": 0.', b'"discount": 0.0'), "checksum"),
        (INDEX, lambda data: json.dumps(json.loads(data) | {"format_version": 9}).encode(), "format 9"),
    ],
)
def test_a_damaged_checkpoint_is_named(folder, pattern, damage, message):
    (path,) = folder.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_agent("sokoban", checkpoint=folder)


def test_a_run_can_start_from_anothers_encoder(folder):
    run = train("sokoban", "gumbel", start_from=folder, iterations=1, envs=4, learning_rate=0, value_learning_rate=0)
    source = load_agent("sokoban", checkpoint=folder).network.encoder
    assert all(map(torch.equal, run.network.parameters(), source.parameters()))


def test_evaluation_reports_what_replaying_its_actions_gives():
    problem = make_problem("sokoban")
    result = evaluate(MCTS(problem, charge_rollouts=False), 30, 12)
    assert 0 < result.terminated.sum() < 12
    for start, actions, expected, solved in zip(
        result.starts, result.actions, result.returns, result.terminated, strict=True
    ):
        states, total = start[None], 0.0
        for action in actions[actions >= 0]:
            states, rewards, terminated = problem.step(states, [action])
            total += rewards[0]
        assert total == pytest.approx(expected) and terminated[0] == solved
    low, high = stats.ttest_1samp(result.returns, 0).confidence_interval()
    assert interval(result.returns) == pytest.approx(((low + high) / 2, (high - low) / 2))
    with pytest.raises(InputError, match="same instances"):
        result.minus(evaluate(MCTS(problem), 0, 12, seed=1))


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=9), st.integers(1, 5))
def test_repeating_samples_does_not_narrow_their_interval(samples, repeats):
    grouped = interval(samples * repeats, np.tile(np.arange(len(samples)), repeats))
    assert grouped == pytest.approx(interval(samples), abs=1e-9)


@pytest.mark.parametrize(
    ("mean", "ci95", "shown"),
    [(0.5, 0.123, "0.5 ± 0.12"), (413.2, 99.4, "413.2 ± 99"), (413.2, 155, "413 ± 155"), (20480, 31, "20,480 ± 31")],
)
def test_an_interval_of_returns_is_written_without_an_exponent(mean, ci95, shown):
    assert str(Interval(mean, ci95)) == shown


def test_the_interval_stops_shrinking_when_sokobans_levels_run_out():
    agent, levels = load_agent("sokoban", "model-free"), 445
    once, often = (evaluate(agent, 0, count, split="validation") for count in (levels, 10 * levels))
    assert len(set(often.instances)) <= len(set(once.instances)) == levels
    assert often.ci95 == pytest.approx(once.ci95, rel=0.25) and often.ci95 > 2.5 * interval(often.returns).ci95


@pytest.mark.parametrize(
    ("returns", "shown"),
    [([None] * 40, ""), ([9, 0.0, None], "return 0"), ([12] + [None] * 30, "no episode ended lately")],
)
def test_the_progress_bar_shows_no_stale_return(returns, shown):
    assert latest_return([{"mean_return": each} for each in returns]) == shown
