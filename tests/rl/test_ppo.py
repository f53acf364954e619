import numpy as np
import pytest
import torch

from lessons_lib.errors import InputError
from lessons_lib.rl.environments import Watch
from lessons_lib.rl.optimizer import Adam
from lessons_lib.rl.ppo import Evaluation, PPOSettings, UpdateSettings, clipped_objective, ppo_update, train_ppo


@pytest.mark.parametrize(
    "old, new, advantage, objective, gradient",
    [
        (0.5, 0.55, 2, 2.2, 2.2),
        (0.5, 0.75, 2, 2.4, 0),
        (0.5, 0.25, 2, 1.0, 1.0),
        (0.5, 0.75, -2, -3.0, -3.0),
        (0.9, 0.3, -1, -0.8, 0),  # a dropout policy starts far from ρ = 1, and may get no gradient at all
    ],
)
def test_clipped_objective_by_hand(old, new, advantage, objective, gradient):
    log_prob = torch.tensor([new]).log().requires_grad_()
    value = clipped_objective(log_prob, torch.tensor([old]).log(), torch.tensor([advantage]), 0.2)
    value.backward()
    assert (value.item(), log_prob.grad.item()) == pytest.approx((objective, gradient))


class Coin:
    """One state, two actions and one value. Every stored step took action 0 with probability 0.5."""

    def __init__(self, logit=0.0, extra=lambda coin: 0.0):
        self.logit, self.value = torch.tensor(logit, requires_grad=True), torch.zeros((), requires_grad=True)
        self.extra, self.seen = extra, []

    def evaluate(self, indices):
        self.seen.append(indices)
        policy = torch.distributions.Bernoulli(logits=self.logit.expand(len(indices)))
        values = self.value.expand(len(indices))
        return Evaluation(policy.log_prob(torch.ones(())), policy.entropy(), values, self.extra(self))

    def update(self, advantage, steps=7, **changes):
        optimizer = Adam([self.logit, self.value], learning_rate=0.01, betas=(0.0, 0.99))
        settings = UpdateSettings(**{"normalise_advantages": False, **changes})
        columns = np.full(steps, np.log(0.5)), np.full(steps, advantage), np.full(steps, 3.0)
        return ppo_update(self.evaluate, optimizer, *columns, settings, np.random.default_rng(0))


@pytest.mark.parametrize("advantage, limit", [(1.0, 0.6), (-1.0, 0.4)])
def test_the_probability_follows_the_advantage_as_far_as_the_clip(advantage, limit):
    coin = Coin()
    diagnostics = coin.update(advantage, epochs=150, minibatches=1)
    assert coin.logit.sigmoid().item() == pytest.approx(limit, abs=0.01)
    assert coin.value > 0
    assert diagnostics.first_ratio_error < 1e-6 and diagnostics.clip_fraction > 0.3 and diagnostics.approx_kl > 0


@pytest.mark.parametrize("steps", [2, 7])
def test_an_epoch_uses_each_step_once_and_losses_are_means(steps):
    coin = Coin()
    diagnostics = coin.update(1.0, steps, epochs=1, minibatches=3)
    assert sorted(np.concatenate(coin.seen)) == list(range(steps))
    assert (diagnostics.value_loss, diagnostics.policy_loss) == pytest.approx((9, -1), abs=0.1)


def test_entropy_is_a_bonus_and_the_first_ratio_is_reported():
    coin = Coin(logit=np.log(3.0))
    assert coin.update(0.0, entropy_weight=1.0).first_ratio_error == pytest.approx(0.5)
    assert coin.logit < np.log(3.0)


def test_an_extra_loss_is_minimised_and_nan_stops_the_update():
    coin = Coin(extra=lambda coin: coin.logit)
    coin.update(0.0)
    assert coin.logit < 0
    coin = Coin()
    with pytest.raises(FloatingPointError):
        coin.update(np.nan)
    assert coin.logit == 0 and coin.value == 0


@pytest.mark.parametrize("changes", [{"epochs": 0}, {"clip_range": np.nan}, {"max_grad_norm": -1}])
def test_bad_settings_are_named(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        UpdateSettings(**changes)


def test_it_solves_cartpole_and_starts_each_update_on_policy():
    result = train_ppo("CartPole-v1", watch=Watch(4_096, 5, stop_at=475))
    assert result.solved
    assert result.diagnostics["first_ratio_error"].max() < 1e-4


@pytest.mark.slow
def test_it_swings_up_the_pendulum():
    settings = PPOSettings(total_steps=150_000, discount=0.95, update=UpdateSettings())
    assert train_ppo("Pendulum-v1", settings, watch=Watch(20_000, stop_at=-300)).solved


@pytest.mark.parametrize("parts", [2, 3, 100])
def test_a_minibatch_in_parts_gives_the_same_steps_and_diagnostics(parts):
    def update(parts):
        coin = Coin(0.3, extra=lambda coin: coin.logit**2)
        diagnostics = coin.update(np.arange(7.0) - 2, epochs=5, minibatches=2, parts=parts, entropy_weight=0.1)
        return coin.logit.item(), coin.value.item(), *diagnostics

    assert update(parts) == pytest.approx(update(1), abs=1e-5)
