"""Figures of a study's `Results`, with a panel for each problem and noise.

Bars are 95% intervals over seeds. Bands, on the curves from during training, run from the worst seed to the best.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lessons_lib.display import style
from lessons_lib.display.roster import PROBLEM_LABELS
from lessons_lib.errors import InputError, require_choice
from lessons_lib.training.evaluation import Interval, interval
from lessons_lib.training.results import Results, Row

#: The first of these that a row holds is its quality: the label, and the factor that turns it into that unit.
_MEASURES = {"gap": ("% above optimal", 100), "solved": ("% solved", 100), "mean_return": ("Mean return", 1)}
_COSTS = {
    "budget": "Budget B",
    "spent_per_decision": "Simulator calls per decision",
    "ms_per_decision": "CPU ms per decision",
}
#: A gap is drawn on a log scale, down to this many per cent.
_SMALLEST_GAP = 0.01
#: What a change of settings is called in a figure.
CHANGES = {
    "iterations=0": "Untrained",
    "seconds=120": "Trained for 120 s",
    "learn_growth=false": "Growth frozen",
    "learn_reading=false": "Reading frozen",
    "search.stop_early=true": "Stopping early",
    "search.transpositions=true": "Transpositions",
    "backed_up_values=false": "No backed-up values",
    "search.best_first=false": "Sampled descents",
    "search.best_first=true,search.root_first=false,expansion_weight=1": "Best-first descents",
    "search.root_first=false": "Root actions not first",
    "search.close_loops=false": "Loops left open",
    "search.min_odds=0.001": "Stopping early",
    "search.pessimism=0": "No pessimism",
    "graph_learning_rate=0": "Graph network untrained",
    "expansion_weight=0": "Expansion head untrained",
    "distillation_weight=0": "No distillation",
    "budget=8-128": "Trained on budgets 8-128",
    "symmetric=false": "No weight sharing",
    "search.persistence=0": "No repeat bonus",
    "learning_rate=0,graph_learning_rate=0,value_learning_rate=0,seconds=0.1": "No training at all",
}


def _measure(row: Row) -> str:
    return next(name for name in _MEASURES if name in row)


def quality(row: Row) -> float:
    """A row's % above the optimal tour, or else its % solved, or else its mean return."""
    return float(row[_measure(row)] * _MEASURES[_measure(row)][1])


def only(results: Results, *settings: tuple[str, float]) -> Results:
    """The results for these pairs of problem and noise. A figure's panels follow their order."""
    parts = [results.where(problem=problem, noise=noise) for problem, noise in settings]
    rows, curves = ([row for part in parts for row in getattr(part, name)] for name in ("rows", "curves"))
    return Results(results.command, rows, curves)


def by_seed(results: Results, **wanted: Any) -> dict[int, float]:
    """Each seed's quality. `wanted` must leave one row per seed."""
    results.mean(**wanted)  # This refuses any other selection.
    return {row["seed"]: quality(row) for row in results.where(**wanted).rows}


def gain(results: Results, one: Mapping[str, Any], other: Mapping[str, Any]) -> Interval:
    """How much better the rows `one` are than the rows `other`, seed by seed, in the unit of `quality`.

    Above zero is better on every problem: `gain(tsp, dict(agent="gnn", budget=32), dict(agent="gnn", budget=0))`.
    """
    first, second = by_seed(results, **one), by_seed(results, **other)
    if not (seeds := sorted(first.keys() & second.keys())):
        raise InputError(f"{dict(one)} and {dict(other)} have no seed in common")
    sign = -1 if _measure(results.where(**one).rows[0]) == "gap" else 1
    return interval([sign * (first[seed] - second[seed]) for seed in seeds])


def label(agent: str) -> str:
    """What a figure calls one of a study's agents, such as "gnn:learn_growth=false"."""
    name, _, changes = agent.partition(":")
    return f"{style.agent_label(name)}, {CHANGES.get(changes, changes).lower()}" if changes else style.agent_label(name)


def title(results: Results) -> str:
    """The problem and noise of the first row, as a heading."""
    return _title(results.rows[0]["problem"], results.rows[0]["noise"], bool(results.rows[0]["noise"]))


def _title(problem: str, noise: float, with_noise: bool) -> str:
    return PROBLEM_LABELS.get(problem, str(problem)) + f", σ = {noise:g}" * with_noise


def _colours(agents: Sequence[str], panels: Sequence[tuple[Axes, Results]]) -> dict[str, str]:
    """Agents keep their usual colours, as does a variant that shares no panel with its kind. Others take the rest."""
    names = {agent: agent.partition(":")[0] for agent in agents}
    for _, part in panels:
        drawn = [agent for agent in agents if part.where(agent=agent).rows]
        kinds = [agent.partition(":")[0] for agent in drawn]
        names |= {agent: agent for agent, kind in zip(drawn, kinds, strict=True) if kinds.count(kind) > 1}
    usual = {agent: colour for agent in agents if (colour := style.agent_colour(names[agent]))}
    spare = [colour for colour in style.PALETTE[::-1] if colour not in usual.values()] or [style.INK]
    others = [agent for agent in agents if agent not in usual]
    return usual | {agent: spare[index % len(spare)] for index, agent in enumerate(others)}


def _panels(results: Results, rows: Sequence[Row]) -> tuple[Figure, list[tuple[Axes, Results]]]:
    """A figure with a titled panel for each problem and noise among `rows`, and each panel's share of the results."""
    settings = list(dict.fromkeys((row["problem"], row["noise"]) for row in rows))
    if not settings:
        raise InputError("those results hold nothing for this figure; check the agents, budgets and curve_points")
    columns = min(len(settings), 3)
    lines = -(-len(settings) // columns)
    figure, grid = style.subplots(lines, columns, size=(7 if columns == 1 else 9.5, 0.9 + 2.7 * lines), squeeze=False)
    for axes in grid.flat[len(settings) :]:
        axes.remove()
    panels = []
    for axes, (problem, noise) in zip(grid.flat, settings, strict=False):
        noisy = any(level for name, level in settings if name == problem)
        axes.set_title(_title(problem, noise, noisy), parse_math=False)
        panels.append((axes, results.where(problem=problem, noise=noise)))
    return figure, panels


def _points(rows: Sequence[Row], key: str, x: str, band: bool = False) -> Iterator[tuple[float, float, float, float]]:
    """For each value of `key`: the mean of `x`, the mean quality, and the ends of its interval or of its `band`."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    for _, group in sorted(groups.items()):
        qualities = [quality(row) for row in group]
        mean, reach = interval(qualities)
        low, high = (min(qualities), max(qualities)) if band or len(group) == 1 else (mean - reach, mean + reach)
        yield float(np.mean([row[x] for row in group])), mean, low, high


def _draw(axes: Axes, points: Any, measure: str, band: bool = False, **look: Any) -> None:
    """A line with error bars or a band, which stop at the ends of the measure's range."""
    x, *heights = np.array(list(points)).T
    floor, ceiling = {"gap": (_SMALLEST_GAP, np.inf), "solved": (0, 100)}.get(measure, (-np.inf, np.inf))
    means, lows, highs = np.clip(heights, floor, ceiling)
    axes.plot(x, means, marker="o", markersize=3.5, **look)
    if band:
        axes.fill_between(x, lows, highs, color=look["color"], linewidth=0, alpha=0.12)
        return
    # Three seeds can give an interval far wider than the data, and it must not set the scale.
    limits = axes.dataLim.frozen()
    axes.vlines(x, lows, highs, color=look["color"], linewidth=1, alpha=0.4)
    axes.dataLim.set(limits)


def _finish(figure: Figure, panels: Sequence[tuple[Axes, Results]], xlabel: str, spread: str, note: str = "") -> Figure:
    """Label the axes, and give the figure one legend, which says what `spread` is drawn round the means."""
    handles: dict[str, Any] = {}
    for axes, part in panels:
        measure = _measure(part.rows[0])
        axes.set(xlabel=xlabel, ylabel=_MEASURES[measure][0])
        if measure == "gap":
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.margins(y=0.12)
        axes.grid(axis="y")
        handles |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    counts = " or ".join(map(str, sorted({len(part.distinct("seed")) for _, part in panels})))
    heading = ("One seed" if counts == "1" else f"Means and {spread} over {counts} seeds") + note
    options: dict[str, Any] = {"loc": "outside lower center", "title": heading, "title_fontsize": 8, "handlelength": 3}
    columns = (6 if len(panels) > 1 else 3) if max(map(len, handles)) < 20 else (4 if len(panels) > 1 else 2)
    legend = figure.legend([*handles.values()], [*handles], ncols=columns, **options)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def quality_curves(results: Results, against: str = "budget", agents: Sequence[str] | None = None) -> Figure:
    """The trained agents' quality against "budget", "spent_per_decision" or "ms_per_decision".

    An agent that never searches is a level line.
    """
    against, agents = require_choice("cost", against, _COSTS), agents or results.distinct("agent")
    figure, panels = _panels(results, [row for row in results.rows if row["agent"] in agents])
    note = ""
    for axes, part in panels:
        measure, budgets = _measure(part.rows[0]), sorted(part.distinct("budget"))
        # Budgets stand on a log scale, with a place of its own for 0.
        places = np.log2(np.maximum(budgets, min([budget for budget in budgets if budget] or [1]) / 2))
        for index, (agent, colour) in enumerate(_colours(agents, panels).items()):
            if not (rows := part.where(agent=agent).rows):
                continue
            if against != "budget":  # Budget 0 makes no calls, and its time is mostly that of loading the search.
                rows = [row for row in rows if row["budget"]] or rows
            points = np.array(list(_points(rows, "budget", against)))
            if against == "budget":
                # A small shift keeps one agent's bars from hiding another's.
                points[:, 0] = np.interp(points[:, 0], budgets, places) + 0.05 * (index - (len(agents) - 1) / 2)
            # Among many agents, the learned search must be told from its hand-designed namesake by more than a shade.
            width = 2.6 if agent == "gnn" else 1.4
            _draw(axes, points, measure, color=colour, label=label(agent), linewidth=width)
            if len(points) == 1 and not rows[0]["budget"]:
                axes.axhline(points[0, 1], color=colour, linewidth=1, linestyle=":")
                note = ". A dotted line marks the level of an agent that never searches"
        if against == "budget":
            axes.set_xticks(places, map(str, budgets))
        else:
            axes.set_xscale("log", nonpositive="mask")
            low, high = axes.get_xlim()
            stretch = max(1.0, 10 * low / high) ** 0.5  # A whole decade always holds a tick.
            axes.set_xlim(low / stretch, high * stretch)
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if against == "spent_per_decision" else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
    return _finish(figure, panels, _COSTS[against], "95% intervals", note)


def ablation_curves(results: Results, agents: Sequence[str] = ("model-free", "gnn-designed", "gnn-dropout")) -> Figure:
    """Each agent during training, with its search and at budget 0: Figures 4 and 5 of Macfarlane et al. (2022)."""
    figure, panels = _panels(results, [row for row in results.curves if row["agent"] in agents])
    for axes, part in panels:
        for agent, colour in _colours(agents, panels).items():
            budgets = sorted({row["budget"] for row in part.where(agent=agent).curves}, reverse=True)
            for budget in budgets[:2]:
                points = _points(part.where(agent=agent, budget=budget).curves, "point", "train_seconds", band=True)
                dashed = budget < budgets[0]
                name, line = label(agent) + ", budget 0" * dashed, "--" if dashed else "-"
                _draw(axes, points, _measure(part.rows[0]), band=True, color=colour, label=name, linestyle=line)
    return _finish(figure, panels, "CPU seconds of training", "ranges")
