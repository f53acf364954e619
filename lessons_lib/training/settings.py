"""Everything that defines a training run, and its defaults for each problem, agent and preset."""

import dataclasses
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lessons_lib.errors import InputError, require_choice, require_number, require_whole
from lessons_lib.problems.problem import MAX_SEED, Problem
from lessons_lib.rl.ppo import UpdateSettings

TRAINED_AGENTS = ("model-free", "alphazero", "gumbel", "gnn", "gnn-dropout")
GNN_AGENTS = ("gnn", "gnn-dropout")
PRESETS = ("default", "paper")
MAX_TRAINING_BUDGET = 4096
#: The settings that describe an encoder. A run that starts from another's encoder takes them over.
ENCODER_SETTINGS = ("encoder", "widths", "heads", "symmetric", "value_scale", "discount")


@dataclass(frozen=True)
class Settings:
    """The settings of a run. `settings_for` fills them in, and any of them can be overridden by name."""

    agent: str
    preset: str = "default"
    seed: int = 0
    #: Each episode draws its budget from this range, evenly on a log scale.
    budget: tuple[int, int] = (32, 32)
    #: Train for `iterations` if that is given, which repeats exactly, and otherwise for `seconds` on `clock`.
    seconds: float = 60.0
    iterations: int | None = None
    clock: str = "wall"  # or "cpu", which other work on the machine does not disturb
    #: The share of the run spent first as the model-free agent, whose steps are far cheaper.
    warm_start: float = 0.0

    # The networks.
    encoder: str = "dense"  # or "attention", whose layers all have the last of `widths`
    widths: tuple[int, ...] = (128, 128, 32)
    heads: int = 1
    symmetric: bool = True  # share a dense encoder's weights across the problem's symmetries, if it has any
    value_scale: float | None = None  # by default the root mean square return of random play
    backed_up_values: bool = True
    trust: float = 2.0  # the first weight, in a child's logit, of its gap to the best sibling

    # One iteration collects `steps` decisions in each of `envs` episodes, then updates on them.
    envs: int = 128
    steps: int = 16
    discount: float = 1.0
    trace_decay: float = 0.9  # λ
    reward_to_go: bool = False  # value targets with λ = 1
    epochs: int = 2
    minibatches: int = 8
    learning_rate: float = 1e-3
    graph_learning_rate: float = 1e-3
    value_learning_rate: float = 1e-3
    anneal: bool = True  # lower the learning rates linearly to zero
    clip_range: float = 0.2
    value_weight: float = 1.0
    entropy_weight: float = 0.01
    max_grad_norm: float = 1.0

    # The GNN policy's further losses.
    distillation_weight: float = 0.0  # KL from the tree policy to the model-free policy
    dropout: float = 0.0  # d in eq. 29-30; 0 leaves that loss out
    expansion_weight: float = 0.0  # the expansion head's forecast of which lines change the agent's mind

    #: AlphaZero and Gumbel update on this many of the latest iterations.
    replay: int = 1
    #: Constants of the agent's search, as its constructor names them.
    search: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_whole("seed", self.seed, 0, MAX_SEED)
        low, high = (require_whole("a training budget", end, 0, MAX_TRAINING_BUDGET) for end in self.budget)
        if low > high:
            raise InputError(f"the budget range {low}-{high} runs backwards")
        if low == 0 and self.agent in ("alphazero", "gumbel"):
            raise InputError(f"{self.agent} learns from its search, so it needs a budget of at least 1")
        require_number("seconds", self.seconds, 0.001, 30 * 86_400)
        if self.iterations is not None:
            require_whole("iterations", self.iterations, 1, 10**9)
        if self.value_scale is not None:
            require_number("value_scale", self.value_scale, 1e-12)
        for name, choices in {"clock": ("wall", "cpu"), "encoder": ("dense", "attention")}.items():
            object.__setattr__(self, name, require_choice(name, getattr(self, name), choices))
        for name in ("envs", "steps", "heads", "replay"):
            require_whole(name, getattr(self, name), 1, 100_000)
        require_whole("the number of widths", len(self.widths), 1, 64)
        for width in self.widths:
            require_whole("a width", width, 1, 8192)
        for name in ("warm_start", "discount", "trace_decay", "dropout"):
            require_number(name, getattr(self, name), 0, 1)
        rates = "learning_rate", "graph_learning_rate", "value_learning_rate"
        for name in (*rates, "trust", "distillation_weight", "expansion_weight"):
            require_number(name, getattr(self, name), 0)
        for name in ("symmetric", "backed_up_values", "reward_to_go", "anneal"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}")
        self.update()
        if self.agent == "model-free":  # It has no search, and is itself what a warm start trains.
            object.__setattr__(self, "budget", (0, 0))
            object.__setattr__(self, "warm_start", 0.0)

    def update(self) -> UpdateSettings:
        shared = (setting.name for setting in dataclasses.fields(UpdateSettings) if hasattr(self, setting.name))
        return UpdateSettings(**{name: getattr(self, name) for name in shared})

    def replace(self, **overrides: Any) -> "Settings":
        """These settings with some changed. A budget may be one number, and `search` is merged."""
        names = [setting.name for setting in dataclasses.fields(self)]
        changes = {require_choice("setting", name, names): value for name, value in overrides.items()}
        for name, length in (("budget", 2), ("widths", 1)):
            if name in changes:
                value = changes[name]
                changes[name] = tuple(value) if isinstance(value, list | tuple) else (value,) * length
        if len(changes.get("budget", self.budget)) != 2:
            raise InputError(f"a budget is one number or a low and a high one, not {changes['budget']}")
        if not isinstance(changes.get("search", {}), dict):
            raise InputError(f"search must map names to values, not {changes['search']!r}")
        return dataclasses.replace(self, **{**changes, "search": self.search | changes.get("search", {})})


def parse_assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is JSON if it can be, and otherwise text. `a.b=1` gives {"a": {"b": 1}}."""
    parsed: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"write NAME=VALUE, not {pair!r}")
        try:
            value = json.loads(text.lower())
        except ValueError:
            value = [int(end) for end in text.split("-")] if re.fullmatch(r"\d+-\d+", text) else text
        outer, dot, inner = name.replace("-", "_").partition(".")
        earlier = parsed.get(outer)
        parsed[outer] = {**(earlier if isinstance(earlier, dict) else {}), inner: value} if dot else value
    return parsed


_BY_AGENT: dict[str, dict[str, Any]] = {
    "model-free": {"envs": 512},
    "alphazero": {"warm_start": 0.3},
    "gumbel": {"warm_start": 0.3},
    "gnn": {"warm_start": 0.3, "distillation_weight": 1.0, "expansion_weight": 1.0},
    "gnn-dropout": {"warm_start": 0.3, "dropout": 1.0, "expansion_weight": 1.0},
}


def _self_play(widths: tuple[int, ...], budget: int) -> dict[str, dict[str, Any]]:
    """A board game's defaults. Its agents learn from their search alone, with no model-free start."""
    rates = {"learning_rate": 3e-3, "value_learning_rate": 3e-3}
    updates = {"envs": 256, "replay": 4, "epochs": 1, "minibatches": 32, "trace_decay": 0.7, **rates}
    search = {"exploration": 1.75, "root_noise_concentration": 1.0, "temperature": 0.5}
    return {
        "all": {"widths": widths, "value_scale": 1.0, "warm_start": 0.0},
        "alphazero": {**updates, "budget": budget, "search": search},
        "gumbel": {**updates, "budget": budget // 2},
    }


#: What suits each problem, chosen on validation instances: for all agents, for those that search, for those with a
#: graph network, and by name.
_BY_PROBLEM: dict[str, dict[str, dict[str, Any]]] = {
    "cartpole": {
        "all": {"widths": (64, 64, 32), "warm_start": 0.0},
        "searching": {"envs": 64, "steps": 32},
        # Where all safe lines are worth the same, doubt would only favour whichever action has the longest.
        "graph": {"warm_start": 0.5, "learning_rate": 1e-4, "epochs": 1, "search": {"doubt": 0.0}},
        # Through noise there is little for a warm start to learn, and straight lines are what measure the state.
        # Best-first descents spoil that measure: they seek out the zigzags by which a wrong action also survives.
        "graph with noise": {
            "warm_start": 0.0,
            "learning_rate": 1e-3,
            "trust": 3.0,
            "expansion_weight": 0.0,
            "search": {"best_first": False, "root_first": True, "persistence": 6.0},
        },
        "gumbel": {"search": {"value_weight": 0.01}},
        # An encoder that learns slowly fits less of the noise.
        "gumbel with noise": {"learning_rate": 1e-4, "search": {"value_weight": 1.0}},
        "alphazero with noise": {"learning_rate": 1e-5, "search": {"exploration": 0.6}},
    },
    "sokoban": {
        "all": {"widths": (256, 256, 256, 128), "epochs": 1, "trace_decay": 0.6, "value_weight": 0.1},
        "model-free": {
            "minibatches": 16,
            "entropy_weight": 0.22,
            "learning_rate": 1.5e-3,
            "value_learning_rate": 1.5e-3,
        },
        "searching": {"warm_start": 0.7, "learning_rate": 3e-4, "value_learning_rate": 5e-4, "value_weight": 0.5},
        "graph": {
            # With a short trace, the critic's hopes for a hard level teach the readout to dawdle.
            "trace_decay": 0.9,
            "graph_learning_rate": 1.5e-4,
            "entropy_weight": 0.0,
            "trust": 1.5,
            "search": {"line_length": 16},
        },
        "gnn": {"distillation_weight": 4.0},
        "alphazero": {"search": {"exploration": 0.5}},
        "gumbel": {"trace_decay": 0.9, "search": {"considered": 2, "value_weight": 0.05}},
    },
    "tsp": {
        "all": {
            "encoder": "attention",
            "widths": (32, 32, 32),
            "steps": 9,
            "epochs": 1,
            "trace_decay": 0.7,
            "value_weight": 20,
        },
        "model-free": {"minibatches": 16, "entropy_weight": 0.1, "learning_rate": 2e-3, "value_learning_rate": 2e-3},
        "searching": {"warm_start": 0.7, "envs": 128, "learning_rate": 2e-4, "value_learning_rate": 5e-4},
        "graph": {
            "epochs": 2,
            "learning_rate": 3e-4,
            "graph_learning_rate": 4e-4,
            "value_weight": 800,
            "entropy_weight": 0.0,
            "trust": 6.0,
            "search": {"line_length": 1000, "doubt": 0.025},
        },
        "gnn": {"distillation_weight": 8.0},
        "alphazero": {"search": {"exploration": 0.3}},
        "gumbel": {
            "epochs": 2,
            "learning_rate": 3e-4,
            "value_weight": 160,
            "search": {"considered": 2, "value_weight": 0.05},
        },
    },
    "tictactoe": _self_play((64, 32), budget=32),
    "connect4-small": _self_play((128, 64), budget=32),
    "connect4": _self_play((192, 128, 64), budget=48),
}

#: Appendix B and C. Its one encoder is shared, and we give that the policy's learning rate.
_PAPER = {
    "widths": (64, 64, 32),
    "symmetric": False,
    "value_scale": 1.0,
    "backed_up_values": False,
    "warm_start": 0.0,
    "envs": 20,
    "steps": 250,
    "discount": 0.9,
    "trace_decay": 0.97,
    "reward_to_go": True,
    "epochs": 40,
    "minibatches": 1,
    "learning_rate": 1e-3,
    "graph_learning_rate": 1e-3,
    "value_learning_rate": 5e-3,
    "anneal": False,
    "value_weight": 1.0,
    "entropy_weight": 0.0,
    "max_grad_norm": 1e30,
    "distillation_weight": 0.0,
    "expansion_weight": 0.0,
    "replay": 1,
}
_PAPER_SEARCH = {"best_first": False, "doubt": 0.0, "close_loops": False, "keep_observations": True}


def settings_for(problem: Problem, agent: str, preset: str = "default", **overrides: Any) -> Settings:
    """The settings for training `agent` on `problem`."""
    agent, preset = require_choice("trainable agent", agent, TRAINED_AGENTS), require_choice("preset", preset, PRESETS)
    tuned = _BY_PROBLEM.get(problem.name, {})
    settings = Settings(agent, preset, discount=problem.discount).replace(**_BY_AGENT[agent])
    groups = ["all", *["searching"] * (agent != "model-free"), *["graph"] * (agent in GNN_AGENTS), agent]
    for group in groups + [f"{group} with noise" for group in groups if problem.noise]:
        settings = settings.replace(**tuned.get(group, {}))
    if preset == "paper":
        settings = dataclasses.replace(settings, search=_PAPER_SEARCH if agent in GNN_AGENTS else {}).replace(**_PAPER)
        if settings.encoder == "attention":
            settings = settings.replace(widths=(32,), heads=8)
    return settings.replace(**overrides)


def warm_start_for(problem: Problem, settings: Settings) -> Settings:
    """The settings of the model-free agent that trains the encoder first, in a run with these `settings`."""
    shared = {name: getattr(settings, name) for name in (*ENCODER_SETTINGS, "seed", "clock")}
    return settings_for(problem, "model-free", settings.preset, **shared)
