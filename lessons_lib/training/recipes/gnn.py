"""The learned search. One recipe serves every problem, and nothing in it says how to search.

The warm start trains a critic on true states (`training.critic`), which becomes the encoder. Then each iteration:

1. grows several trees from each of a batch of states, and asks the critic what each root action is worth;
2. scores the policy that is read from every prefix of every tree by its regret;
3. trains the reading to lower that, the growth by REINFORCE on how fast it fell, and the stopping rule to foresee that;
4. under noise, trains the beliefs to recover the true observations, and the encoder to imitate the critic on beliefs;
5. with neither noise nor chance, trains the encoder's values on those that the trees backed up.

So training sees true states, and the agent never does. The critic's time and simulator calls count in the run's.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lessons_lib.errors import InputError, require_choice, require_number, require_whole
from lessons_lib.graphnet.beliefs import Beliefs
from lessons_lib.graphnet.edge_models import LinearEdgeModel, SetEdgeModel
from lessons_lib.graphnet.learned_search import TIE_TEMPERATURE, LearnedGNN
from lessons_lib.graphnet.policy import BlockLayers, MakeLayer, masked
from lessons_lib.graphnet.search_network import SearchNetwork, doubt
from lessons_lib.problems.problem import Problem
from lessons_lib.rl.optimizer import Adam
from lessons_lib.search.agent import sample_actions
from lessons_lib.search.engine import MAX_BYTES
from lessons_lib.training import tree_losses
from lessons_lib.training.checkpoints import Groups
from lessons_lib.training.collection import draw_budgets
from lessons_lib.training.critic import Critic, CriticSettings, Playing, imitate
from lessons_lib.training.denoising import Denoising
from lessons_lib.training.grown_trees import Grown, best_finished_lines, grow_trees, searched_values
from lessons_lib.training.networks import build_encoder, seeded_torch
from lessons_lib.training.recipe import Iteration, Recipe, Report, copy_groups
from lessons_lib.training.recipes.critic import CriticRecipe, decayed
from lessons_lib.training.updates import log_probs_and_entropy

#: Regrets are counted in units of their running mean. Beyond this many they count logarithmically, and advantages
#: beyond this many standard deviations are clipped, so that rare disasters do not drown the rest.
REGRET_KNEE, MAX_ADVANTAGE = 3.0, 5.0
#: Of the growth's loss, beside the reading's.
GROWTH_WEIGHT = 0.3
#: This many times as many episodes are under way as one iteration uses, so that the next sees other states.
POOL = 16
#: Without noise it looks at this many for each that it searches in.
CANDIDATES = 6
#: The agent also plays this many whole episodes as it trains. They give the run's returns, and teach nothing.
WATCHED = 12
#: Without noise, one gradient step of the encoder takes this many of the trees' nodes.
SEARCHED_NODES = 256
#: Each edge model holds, for each action, a matrix of the observation's size squared.
MAX_EDGE_MODEL_WEIGHTS = 50_000_000


@dataclass(frozen=True)
class GNNSettings(CriticSettings):
    OWN_CODE: ClassVar[tuple[str, ...]] = ("encoder", "message", "update")

    warm_start: float = 0.5
    warm_start_agent: str = "critic"

    # The graph network.
    graph_width: int = 24
    channels: int = 8  # of a message
    message: MakeLayer | None = None  # your own functions, as `SearchNetwork` describes them
    update: MakeLayer | None = None

    # One iteration grows `trees` trees from the state of each of `envs` episodes, and the critic's rollouts score them.
    envs: int = 32
    trees: int = 4
    rollout_steps: int = 4  # Longer ones suit a strong critic. With a weak one they mostly measure its luck.
    rollout_trace_decay: float = 0.98
    minibatches: int = 4
    learning_rate: float = 5e-3  # of the graph network
    growth_discount: float = 0.85
    entropy_weight: float = 0.01  # of the growth; it falls to 0
    tuning_rate: float = 3e-4  # of the encoder and the critic, once the warm start is over

    # Without noise: how many gradient steps each iteration gives the encoder on the values that the trees backed up.
    searched_value_updates: int = 1
    searched_value_weight: float = 3.0  # beside keeping its policy as it was

    # Under noise: how many it gives the beliefs and the encoder.
    edge_model: str = "linear"  # or "set", for an observation with a row for each action
    belief_updates: int = 3
    belief_learning_rate: float = 1e-2
    encoder_updates: int = 6

    #: Switch one off to leave it as it starts: growth uniform, or the tree ignored.
    learn_growth: bool = True
    learn_reading: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("graph_width", "channels", "envs", "rollout_steps", "minibatches"):
            require_whole(name, getattr(self, name), 1, 100_000)
        require_whole("trees", self.trees, 2, 1024)
        for name in ("searched_value_updates", "belief_updates", "encoder_updates"):
            require_whole(name, getattr(self, name), 0, 10_000)
        for name in ("learning_rate", "entropy_weight", "tuning_rate", "searched_value_weight", "belief_learning_rate"):
            require_number(name, getattr(self, name), 0)
        for name in ("rollout_trace_decay", "growth_discount"):
            require_number(name, getattr(self, name), 0, 1)
        require_choice("edge_model", self.edge_model, ("linear", "set"))
        if self.budget[1] == 0:
            raise InputError(f"{self.agent} learns from its search, so it needs a budget of at least 1")


def _edge_model(problem: Problem, settings: GNNSettings, generator: torch.Generator) -> nn.Module:
    size, actions = problem.observation_size, problem.num_actions
    if settings.edge_model == "set":
        if size % actions:
            raise InputError(f"the set edge model needs a row for each action, and {problem.name} has {size} numbers")
        return SetEdgeModel(size // actions, generator)
    if actions * size**2 > MAX_EDGE_MODEL_WEIGHTS:
        raise InputError(
            f"under noise gnn needs actions × observation size² of at most {MAX_EDGE_MODEL_WEIGHTS:,}, "
            f"and {problem.name} has {actions * size**2:,}; use gnn-designed or gumbel"
        )
    model = LinearEdgeModel(size, actions)
    if settings.symmetric and (symmetries := problem.symmetries()):
        model.share_weights(*symmetries)
    return model


def advantage_unit(regrets: Tensor, legal: Tensor, blur: Tensor) -> float:
    """The difference in value that the graph network is scaled to notice, from actions' `regrets` [B, A].

    A search is needed where the best two actions are close, so it is the lower quartile of their gap. To that is added
    the `blur` [B] that noise gives a value, which hides anything finer; but it is never above a typical regret.
    """
    gaps = regrets.masked_fill(~legal, torch.inf).sort(1).values[:, 1:2]
    close = gaps[gaps.isfinite()].quantile(0.25) if gaps.isfinite().any() else 0.0
    return float(min(close + blur.square().mean().sqrt(), regrets[legal].square().mean().sqrt()))


class GNNRecipe(Recipe[GNNSettings]):
    name = "gnn"
    settings_type = GNNSettings
    tuned: ClassVar[dict[str, dict[str, Any]]] = {
        "cartpole": {
            **CriticRecipe.tuned["cartpole"],
            "warm_start": 0.1,
            "rollout_steps": 1,
            "minibatches": 1,
            "tuning_rate": 1e-3,
            "searched_value_weight": 0.3,  # They pull against the critic's, which are a clumsy player's on purpose.
            "belief_updates": 1,
            "encoder_updates": 1,
        },
        "sokoban": {**CriticRecipe.tuned["sokoban"], "rollout_steps": 24},
        "sokoban with noise": {"warm_start": 0.35},
        "tsp": {
            **CriticRecipe.tuned["tsp"],
            "rollout_steps": 24,
            "searched_value_updates": 3,
            "searched_value_weight": 160.0,
        },
        "tsp with noise": {
            "edge_model": "set",
            "warm_start": 0.25,
            "tuning_rate": 1e-3,
            "belief_updates": 8,
            "encoder_updates": 4,
        },
    }

    @classmethod
    def make_network(cls, problem: Problem, settings: GNNSettings, generator: torch.Generator) -> SearchNetwork:
        encoder, beliefs = build_encoder(problem, settings, generator), None
        if problem.noise and settings.learn_reading:
            down, up = (_edge_model(problem, settings, generator) for _ in range(2))
            beliefs = Beliefs(down, up, problem.observation_size, problem.noise, encoder.value_scale)
        sizes = settings.graph_width, settings.channels
        return SearchNetwork(encoder, beliefs, *sizes, generator, BlockLayers(settings.message, update=settings.update))

    @classmethod
    def make_agent(cls, problem: Problem, settings: GNNSettings, network: SearchNetwork) -> LearnedGNN:
        return LearnedGNN(problem, network, max_calls=settings.budget[1])

    @classmethod
    def probe(cls, network: SearchNetwork, observations: Tensor) -> list[Tensor]:
        features = torch.linspace(-1, 1, 3 * network.embed.in_features).view(3, -1)
        contexts = network.contexts(network.contexts(torch.zeros(3, network.width), features), features)
        return [contexts, network.message(contexts)]

    def __init__(
        self, problem: Problem, settings: GNNSettings, network: SearchNetwork, rng: np.random.Generator
    ) -> None:
        super().__init__(problem, settings, network, rng)
        size = 32 * settings.envs * settings.trees * (settings.budget[1] + 1) ** 2 * problem.num_actions
        if size > 2 * MAX_BYTES * settings.minibatches:  # Every prefix scores every edge.
            raise InputError(f"one iteration would hold {size / 2**30:,.0f} GB; lower the budget, envs or trees")
        # Without noise the encoder sees true states, so it can be its own critic.
        teacher = build_encoder(problem, settings, torch.Generator()).eval() if problem.noise else network.encoder
        self.critic = Critic(problem, settings, teacher, rng)
        self.denoising = Denoising(problem, network, self.critic) if problem.noise else None
        self.graph_network = nn.ModuleList(
            part for part in network.children() if part not in (network.encoder, network.beliefs)
        )
        self.optimizer = Adam([*self.graph_network.parameters(), network.path_weights], learning_rate=0.0)
        self.playing, self.watched = Playing(problem, POOL * settings.envs, rng), Playing(problem, WATCHED, rng)
        self.mean_regret = torch.zeros(())

    def iterate(self, iteration: Iteration) -> Report:
        settings, rng, decay = self.settings, iteration.rng(1), decayed(iteration.remaining)
        with seeded_torch(int(rng.integers(2**62))):
            calls = 0 if self.mean_regret else self._take_over_warm_start(rng)
            budget = max(int(draw_budgets(settings.budget, 1, rng)[0]), 1)
            episodes, passed_over = self._draw_episodes(rng)
            states = self.playing.states[episodes]
            roots = np.concatenate([states.repeat(settings.trees, axis=0), self.watched.states])
            grown = grow_trees(self.agent, roots, budget, rng, iteration.workers)
            watched_actions = grown.log_policy()[-WATCHED:, -1].argmax(1).numpy()
            calls += int(grown.trees.calls.sum()) + settings.envs + passed_over + WATCHED
            grown = grown.first(len(roots) - WATCHED)

            regrets, legal, rollout_calls = self._regrets(states, grown, rng)
            history = self._train_graph_network(grown, regrets, legal, iteration.remaining)
            calls += rollout_calls + self.critic.update(settings.tuning_rate * decay, rng, states)[0]
            if self.denoising:
                rate = settings.belief_learning_rate * decay
                history |= self.denoising.train_beliefs(grown, settings.belief_updates, rate, rng)
                self.denoising.train_encoder(grown, settings.encoder_updates, settings.tuning_rate * decay, rng)
            elif not self.problem.has_chance:
                self._learn_searched_values(grown, rng)
        self._play_on(episodes, grown, rng)
        return Report(settings.envs, calls, self.watched.step(np.arange(WATCHED), watched_actions, rng), history)

    def _draw_episodes(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """The episodes to search in, and how many others moved on with no search.

        With clear sight a good encoder is seldom wrong, and where it is right a tree teaches nothing. So the more it
        doubts in a state, the likelier that is to be drawn. Under noise it needs a search everywhere.
        """
        count, playing = self.settings.envs, self.playing
        if self.problem.noise:
            return rng.choice(len(playing.states), count, replace=False), 0
        rows = rng.choice(len(playing.states), CANDIDATES * count, replace=False)
        policy = self.critic.labels(playing.states[rows])[1]
        weights = doubt(policy).sqrt().numpy()
        drawn, others = np.split(np.argsort(rng.exponential(size=len(rows)) / weights), [count])  # A weighted draw.
        playing.step(rows[others], sample_actions(policy.numpy()[others], int(rng.integers(2**62))), rng)
        return rows[drawn], len(others)

    def _learn_searched_values(self, grown: Grown, rng: np.random.Generator) -> None:
        """Move the encoder's values to those of the best lines below them: TreeStrap (Veness et al. 2009).

        A search is only as good as the values that it compares. The encoder's policy is held to what it was.
        """
        (tree, node, values), settings = searched_values(grown), self.settings
        values = np.minimum(values, self.critic.ceiling)
        for _ in range(settings.searched_value_updates if len(values) else 0):
            rows = rng.permutation(len(values))[:SEARCHED_NODES]
            places = tree[rows], node[rows]
            legal = grown.record.legal[places]
            policy = masked(torch.from_numpy(grown.record.log_prior[places]), legal).softmax(1)
            observations = torch.from_numpy(grown.trees.observations[places])
            targets = policy, torch.from_numpy(values[rows]), settings.searched_value_weight
            self.critic.optimizer.minimise(imitate(self.network.encoder, observations, legal, *targets), 1.0)

    def _play_on(self, episodes: np.ndarray, grown: Grown, rng: np.random.Generator) -> None:
        """Move as an agent with some budget or other would, and start again with probability 1 - γ.

        That gives the discounted distribution of states. Over whole episodes a half-blind agent would learn its own
        drift, such as "I am usually near the right edge", and deepen it.
        """
        log_policy = grown.log_policy()[:: self.settings.trees]
        prefixes = rng.integers(log_policy.shape[1] // 4, log_policy.shape[1], len(episodes))
        actions = sample_actions(log_policy[np.arange(len(episodes)), prefixes].exp().numpy(), int(rng.integers(2**62)))
        self.playing.step(episodes, actions, rng)
        self.playing.restart(episodes[rng.random(len(episodes)) > self.settings.discount], rng)

    @torch.no_grad()
    def _take_over_warm_start(self, rng: np.random.Generator) -> int:
        """Make the encoder the critic, and measure the problem's scales with it. Return the calls made."""
        critic, network = self.critic, self.network
        critic.network.load_state_dict(network.encoder.state_dict())
        played = critic.settle(rng)
        values, legal, calls = critic.action_values(states := critic.playing.states, rng)
        truth, looks = (torch.from_numpy(each.observe(states, rng)) for each in (critic.problem, self.problem))
        blur = critic.network(looks)[1] - critic.network(truth)[1]
        unit = advantage_unit(tree_losses.regrets_of(values, legal), legal, blur)
        network.advantage_unit.fill_(unit + 1e-3 * network.encoder.value_scale)
        if network.beliefs:
            network.beliefs.prior.fit(truth)
        return played + calls

    def _regrets(self, states: np.ndarray, grown: Grown, rng: np.random.Generator) -> tuple[Tensor, Tensor, int]:
        """The regret of each tree's root actions and which are legal, [T, A], and the calls made to find out."""
        settings = self.settings
        rollouts = settings.rollout_steps, settings.rollout_trace_decay
        values, legal, calls = self.critic.action_values(states, rng, rollouts)
        # An action is worth at least any finished line that begins with it. So the searches can outdo their critic.
        if not self.problem.has_chance:  # Under chance the line may have been lucky.
            found = best_finished_lines(grown).unflatten(0, (settings.envs, settings.trees)).amax(1)
            values = torch.maximum(values, found)
        regrets = tree_losses.regrets_of(values, legal)
        return regrets.repeat_interleave(settings.trees, 0), legal.repeat_interleave(settings.trees, 0), calls

    def _train_graph_network(self, grown: Grown, regrets: Tensor, legal: Tensor, remaining: float) -> dict[str, float]:
        settings, log_policy = self.settings, grown.log_policy()
        suffered = (log_policy.exp() * regrets[:, None]).sum(2)  # [T, N]
        self.mean_regret.lerp_(suffered.mean() + 1e-4 * self.network.advantage_unit, 0.03 if self.mean_regret else 1.0)
        regrets = REGRET_KNEE * torch.log1p(regrets / self.mean_regret / REGRET_KNEE)

        losses = tree_losses.prefix_losses(log_policy, regrets, legal)
        returns = tree_losses.growth_returns(losses, settings.growth_discount)
        advantages = tree_losses.leave_one_out(returns.unflatten(0, (settings.envs, settings.trees))).flatten(0, 1)
        advantages = (advantages / (advantages.std() + 1e-8)).clamp(-MAX_ADVANTAGE, MAX_ADVANTAGE)
        if_stopped = ((log_policy / TIE_TEMPERATURE).softmax(2) * regrets[:, None]).sum(2)
        (chosen, made), sizes = grown.choices(), torch.from_numpy(grown.trees.size).long()

        self.optimizer.learning_rates, entropies = [settings.learning_rate * decayed(remaining)], []
        for rows in np.array_split(np.arange(len(regrets)), min(settings.minibatches, len(regrets))):
            self.graph_network.train()
            reading, growth = self.network(grown.trees.take(rows), grown.record.take(rows))
            self.graph_network.eval()
            log_probs, entropy = log_probs_and_entropy(growth[:, :-1].flatten(0, 1).flatten(1), chosen[rows].ravel())
            stretches = tree_losses.stretches(if_stopped[rows], reading.log_gain.detach(), sizes[rows])
            loss = tree_losses.stopping_loss(reading.log_gain, *stretches)
            if settings.learn_reading:
                loss = loss + tree_losses.prefix_losses(reading.log_policy, regrets[rows], legal[rows]).mean()
            if settings.learn_growth:
                arguments = (
                    log_probs,
                    entropy,
                    advantages[rows].ravel(),
                    made[rows].ravel(),
                    settings.entropy_weight * remaining,
                )
                loss = loss + GROWTH_WEIGHT * tree_losses.growth_loss(*arguments)
            self.optimizer.minimise(loss, 1.0)
            entropies.append(entropy.detach()[made[rows].ravel()])
        return {
            "regret_unsearched": suffered[:, 0].mean().item(),
            "regret": suffered[:, -1].mean().item(),
            "growth_entropy": torch.cat(entropies).mean().nan_to_num().item(),
            "depth": float(grown.record.depth.max(axis=1).mean()),
        }

    def state_dict(self) -> Groups:
        episodes = self.playing.state_dict() | {"mean_regret": self.mean_regret}
        own = {"optimizer": self.optimizer.state_dict(), "episodes": episodes, "watched": self.watched.state_dict()}
        return {**own, **self.critic.state_dict(), **(self.denoising.state_dict() if self.denoising else {})}

    def load_state_dict(self, groups: Groups) -> None:
        copy_groups(groups, self.state_dict())
