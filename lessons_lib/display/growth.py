"""A film of a search being learned on CartPole: its trees and its return at a few moments of one training run.

Showing a stored film imports neither PyTorch nor Numba, so that the course's first cell appears quickly.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lessons_lib.display import style
from lessons_lib.display.controls import Explorer, slider
from lessons_lib.display.diagrams import Animation, animate

if TYPE_CHECKING:
    from lessons_lib.search.agent import Decision
    from lessons_lib.training.run import Run

STORED_FILM = Path(__file__).with_name("growth_film.json")
#: The shares of a run at which a frame is taken. They are closest where it changes most.
MOMENTS = (0.11, 0.13, 0.15, 0.17, 0.2, 0.25, 0.35, 0.5, 0.75, 1.0)
#: A frame's trees and episodes. The episodes are cut short, since playing costs more than training.
BUDGET, EPISODES, MAX_STEPS = 16, 24, 200
#: The pole's angle, in degrees, at the root of each tree that is shown.
LEANS = {"Leaning left": -6, "Upright": 0, "Leaning right": 6}
PUSHES = ("left", "right")


class Sketch(NamedTuple):
    """What a picture needs of one tree of n nodes."""

    parent: list[int]
    action: list[int]
    terminal: list[bool]
    played: int

    @classmethod
    def of(cls, decision: "Decision", index: int = 0) -> "Sketch":
        trees = decision.trees
        assert trees is not None
        parent, action, terminal = (
            array[index, : trees.size[index]].tolist() for array in (trees.parent, trees.action, trees.terminal)
        )
        return cls(parent, action, terminal, int(decision.actions[index]))

    def places(self) -> np.ndarray:
        """Each node's (across, depth). An edge slants the way that it pushes, so repeating a push draws a line."""
        places, slants = np.zeros((len(self.parent), 2)), [0.0]
        for parent, action in zip(self.parent[1:], self.action[1:], strict=True):
            # A later turn slants less, or left-right and right-left would be drawn as one node.
            turn = (2 * action - 1) * (0.5 + 0.5 * 0.5 ** places[parent, 1])
            slants.append(slants[parent] if action == self.action[parent] else turn)
            places[len(slants) - 1] = places[parent] + [slants[-1], 1]
        return places

    def edge(self, node: int, action: int) -> np.ndarray:
        """The two ends that an untried edge would have."""
        return self._replace(parent=[*self.parent, node], action=[*self.action, action]).places()[[node, -1]]


def reach_of(trees: Iterable[Sketch]) -> np.ndarray:
    """How far across and how deep these trees go."""
    reach: np.ndarray = np.abs(np.concatenate([tree.places() for tree in trees])).max(axis=0)
    return reach


def leaning(degrees: float) -> np.ndarray:
    """CartPole's state with everything at rest, and the pole at that angle."""
    return np.array([0.0, 0.0, np.radians(degrees), 0.0])


def draw_sketch(axes: Axes, tree: Sketch, reach: np.ndarray) -> None:
    """A tree, in a frame with that `reach_of`. The branch that is played is in colour, and a cross is a fall."""
    places, branch = tree.places(), [tree.played]
    for node in range(1, len(places)):
        branch.append(branch[tree.parent[node]] if tree.parent[node] else tree.action[node])
    colours = np.where(np.equal(branch, tree.played), style.BLUE, "#9AA0A6")
    edges = np.stack([places[tree.parent[1:]], places[1:]], axis=1)
    axes.add_collection(LineCollection(list(edges), colors=colours[1:].tolist(), linewidths=1.8), autolim=False)
    axes.scatter(places[:, 0], places[:, 1], s=14, c=colours, zorder=3, clip_on=False)
    axes.plot(*places[tree.terminal].T, "X", color=style.RED, mec="white", mew=0.5, ms=10, zorder=4, clip_on=False)
    axes.plot(0, 0, "o", color=style.INK, ms=7, zorder=4)
    axes.set(xlim=(-reach[0] - 0.7, reach[0] + 0.7), ylim=(reach[1] + 0.5, -0.7))
    axes.set_axis_off()


class Frame(NamedTuple):
    iteration: int
    trees: Sequence[Sketch]  # one for each of LEANS
    returns: list[float]  # of EPISODES episodes
    repeats: float  # the share of pushes, below the first level, that repeat the one before; over EPISODES trees

    def when(self) -> str:
        return f"After {self.iteration} iterations" if self.iteration else "Untrained"


@dataclass
class Film:
    """Give `add` the untrained run, and then pass `watch` to `train` as its callback."""

    frames: list[Frame] = field(default_factory=list)
    command: str = ""  # that made a stored film

    def add(self, run: "Run") -> None:
        """Take a frame of the run's agent as it is now. All frames share their states and seeds.

        The film is about where the agent looks, so its calls are free, and it never stops early.
        """
        import copy
        from dataclasses import replace

        from lessons_lib.training.evaluation import evaluate

        problem = copy.copy(run.problem)
        problem.max_steps = MAX_STEPS
        agent = replace(run.agent, problem=problem, budget_cost=0.0)  # type: ignore[type-var]
        shown = agent.act([leaning(degrees) for degrees in LEANS.values()], BUDGET)
        played = evaluate(agent, BUDGET, EPISODES, progress=False)
        trees = agent.act(played.starts, BUDGET).trees
        assert trees is not None
        above = np.take_along_axis(trees.action, np.maximum(trees.parent, 0), axis=1)
        repeats = (trees.action == above)[trees.parent > 0]
        sketches = [Sketch.of(shown, index) for index in range(len(LEANS))]
        share = round(float(repeats.sum() / max(repeats.size, 1)), 3)
        self.frames.append(Frame(len(run.history), sketches, played.returns.tolist(), share))

    def watch(self, run: "Run") -> None:
        """Take a frame if the run has passed the next of MOMENTS."""
        if len(self.frames) <= sum(run.progress >= moment for moment in MOMENTS):
            self.add(run)

    def save(self, path: str | Path, command: str) -> None:
        Path(path).write_text(json.dumps({"command": command, "frames": self.frames}) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path = STORED_FILM) -> "Film":
        stored = json.loads(Path(path).read_bytes())
        frames = [Frame(when, [Sketch(*tree) for tree in trees], *rest) for when, trees, *rest in stored["frames"]]
        return cls(frames, stored["command"])

    def _reach(self) -> np.ndarray:
        return reach_of(tree for frame in self.frames for tree in frame.trees)

    def figure(self, moment: int) -> Figure:
        """Frame number `moment`: its trees, beside the return up to then."""
        frame, layout = self.frames[moment], {"width_ratios": [1] * len(LEANS) + [0.12, 1.15]}
        figure, (*panels, gap, curve) = style.subplots(1, len(LEANS) + 2, size=(9.5, 3.6), fit=False, **layout)
        figure.subplots_adjust(0.005, 0.2, 0.98, 0.8, wspace=0.08)
        gap.remove()
        for axes, title, tree in zip(panels, LEANS, frame.trees, strict=True):
            draw_sketch(axes, tree, self._reach())
            axes.set_title(f"{title}: pushes {PUSHES[tree.played]}", fontsize=10)
        iterations, means = np.array([(each.iteration, np.mean(each.returns)) for each in self.frames]).T
        curve.plot(iterations, means, color=style.LIGHT_GREY)
        curve.plot(iterations[: moment + 1], means[: moment + 1], "o-", color=style.BLUE, ms=3)
        curve.plot(iterations[moment], means[moment], "o", color=style.BLUE, ms=9)
        curve.set(xlabel="Training iteration", ylim=(0, 1.06 * MAX_STEPS), yticks=[0, MAX_STEPS / 2, MAX_STEPS])
        curve.set_title(f"Return (mean of {len(frame.returns)}, out of {MAX_STEPS})", fontsize=10)
        curve.locator_params(axis="x", nbins=4)
        heading = f"{frame.when()}: the pole stays up for {means[moment]:.0f} steps"
        figure.text(0.015, 0.92, heading, size=12, weight="bold")
        key = f"Trees of {BUDGET} simulated pushes. An edge slants the way that it pushes; a cross is a fall."
        key += " Blue is the move played."
        small: dict[str, Any] = {"size": 8.5, "color": "#555555", "parse_math": False}
        figure.text(0.015, 0.08, key, **small)
        figure.text(0.015, 0.025, self.command and f"Stored from {self.command}", **small)
        return figure

    def explorer(self, moment: int = -1) -> Explorer:
        """A slider over training time, which starts at that frame."""
        moments = {str(frame.iteration): index for index, frame in enumerate(self.frames)}
        return Explorer(self.figure, moment=slider("Training", moments, moment % len(self.frames)))

    def strip(self, moments: Sequence[int] = (0, 2, 6, -1)) -> Figure:
        """The upright pole's tree in each of those frames, side by side."""
        figure, panels = style.subplots(1, len(moments), size=(9.5, 3.0), fit=False, squeeze=False)
        figure.subplots_adjust(0.01, 0.03, 0.99, 0.85, wspace=0.05)
        for axes, frame in zip(panels[0], (self.frames[moment] for moment in moments), strict=True):
            draw_sketch(axes, frame.trees[list(LEANS).index("Upright")], self._reach())
            numbers = f"return {np.mean(frame.returns):.0f}, {frame.repeats:.0%} repeats"
            axes.set_title(f"{frame.when()}\n{numbers}", fontsize=10)
        return figure

    def animation(self) -> Animation:
        """The frames in turn, for readers with no kernel."""
        return animate(map(self.figure, range(len(self.frames))), seconds=0.9)
