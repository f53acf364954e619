"""Diagrams, pseudocode and a widget for lessons 12 and 13: the paper's search, the learned search, and its training."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lessons_lib.display import style
from lessons_lib.display.controls import Explorer, slider
from lessons_lib.display.diagrams import Diagram, Pseudocode
from lessons_lib.display.growth import Sketch, draw_sketch, leaning, reach_of
from lessons_lib.graphnet.learned_search import LearnedGNN

PAPER_SEARCH = Pseudocode(
    "the paper's search, as we reconstruct it",
    r"""
    while there is budget left:
        sweep the tree, leaves first, and read $\pi$ at every node
        from the root, draw actions from $\pi$ until one is untried  # skip subtrees with nothing left to try
        take it, and go on by the model-free policy for up to 12 nodes  # a line, which stays in the tree
    return $\pi$ at the root
    """,
)

LEARNED_SEARCH = Pseudocode(
    "the learned search",
    r"""
    input: a state, a budget $B$, and the cost $c$ of spending all of it
    start a tree with that state as its root, and read it
    while fewer than $B$ calls are made, and fewer than `max_calls`, and the expected gain $g \ge c / B$:  # stop
        draw one untried edge $(i, a)$ of the whole tree from $q$  # grow
        call the simulator, add the node $j$, and show the encoder a belief about it
        $h_j \leftarrow \operatorname{GRU}(x_j, h_i)$, and make its message $m_j$  # down
        for each root action, keep the largest message below it in each channel  # up
        from those, compute the policy $\pi$, the gain $g$ and the growth policy $q$  # read
    return the action that $\pi$ prefers
    """,
)

TRAINING = Pseudocode(
    "training the learned search",
    r"""
    train a critic on true states, from rewards, and copy it into the encoder  # the warm start
    for each iteration:
        from each of a batch of states, grow $K$ trees by sampling $q$, and never stop early
        value each root action by the critic's rollouts
        $R_n \leftarrow$ the expected regret of $\pi$ at each prefix $n$ of each tree
        $G_n \leftarrow (R_n - R_{n+1}) + \gamma_g G_{n+1}$, from the last call back to the first
        $A_n \leftarrow G_n -$ the mean $G_n$ of the other trees from that state
        take a step down $\operatorname{mean} R_n - \operatorname{mean} A_n \log q(e_n)$, with $A_n$ held constant
        fit the gain $g$ to how fast the regret went on to fall
        if there is noise, fit the beliefs to the true observations, and the encoder to the critic
        else if there is no chance, fit the encoder's values to those of the best lines in the trees
        update the critic, and move on in each episode
    """,
)


def block_diagram() -> Figure:
    """The paper's block at one node, with its readout."""
    diagram = Diagram(9.2, 2.5)
    diagram.box("children", 0.8, 1.85, "each child's $h_j$,\nand its edge $e_j$")
    diagram.box("message", 2.65, 1.85, "message\n$f_m$", "network")
    diagram.box("attention", 4.4, 1.85, "attention over\nthe siblings, $f_a$", "network")
    diagram.box("observation", 2.5, 0.6, "the node's\nobservation $o$")
    diagram.box("encoder", 4.4, 0.6, "encoder\n$f_e$", "network")
    diagram.box("gru", 6.2, 1.22, "GRU", "network")
    diagram.box("parent", 8.2, 1.85, "$h$, for its parent")
    diagram.box("readout", 8.2, 0.6, "readouts: logits from\n$x$, $h$ and each $m_j$", "network")
    diagram.arrow("children", "message")
    diagram.arrow("message", "attention", "$m_j$")
    diagram.arrow("observation", "encoder")
    diagram.arrow("attention", "gru", r"$\bar m$")
    diagram.arrow("encoder", "gru", "$x$", side="right")
    diagram.arrow("gru", "parent")
    diagram.arrow("gru", "readout", "$h$", side="right")
    return diagram.draw()


def search_diagram() -> Figure:
    """One round of the learned search. Blue boxes have weights."""
    diagram = Diagram(9.4, 3.1)
    diagram.box("simulator", 0.85, 2.4, "simulator:\none call", "world")
    diagram.box("encoder", 3.15, 2.4, "belief, encoder:\nprior and value", "network")
    diagram.box("down", 5.65, 2.4, "DOWN\na GRU along the path", "network")
    diagram.box("up", 8.3, 2.4, "UP\nmaximum under\neach root action", "step")
    diagram.box("read", 8.3, 1.15, "READ\nthe policy $\\pi$", "network")
    diagram.box("stop", 5.65, 1.15, "STOP?\nthe gain $g$ of a call", "network")
    diagram.box("grow", 3.15, 1.15, "GROW\n$q$ over all untried edges", "network")
    diagram.box("play", 5.65, 0.25, "play what $\\pi$ prefers")
    diagram.arrow("simulator", "encoder", "a node")
    diagram.arrow("encoder", "down", "$x_j$")
    diagram.arrow("down", "up", "$m_j$")
    diagram.arrow("up", "read")
    diagram.arrow("read", "stop")
    diagram.arrow("stop", "grow", "no", side="right")
    diagram.arrow("stop", "play", "yes")
    diagram.arrow("grow", "simulator", "an edge $(i, a)$", via=[(0.85, 1.15)])
    return diagram.draw()


def training_diagram() -> Figure:
    """What trains the reading and the growth, and what only training sees."""
    diagram = Diagram(9.4, 3.6)
    diagram.box("state", 0.75, 2.85, "a true state", "world")
    diagram.box("critic", 4.0, 2.85, "critic: $Q(s, a)$, with no noise", "frozen")
    diagram.box("grow", 0.75, 1.75, "growth $q$", "network")
    diagram.box("trees", 2.9, 1.75, "$K$ trees, seen\nthrough noise")
    diagram.box("read", 5.3, 1.75, "reading $\\pi$,\nof every prefix", "network")
    diagram.box("regret", 8.1, 1.75, "expected regret $R_n$", "loss")
    diagram.box("falls", 8.1, 0.7, "returns $G_n$\nfrom its falls", "step")
    diagram.box("advantage", 5.3, 0.7, "$A_n$: less the other\ntrees' returns", "step")
    diagram.box("loss", 2.7, 0.7, "$-A_n \\log q(e_n)$", "loss")
    diagram.group("only in training", "critic")
    diagram.arrow("state", "critic")
    diagram.arrow("state", "trees")
    diagram.arrow("critic", "regret", via=[(8.1, 2.85)])
    diagram.arrow("grow", "trees")
    diagram.arrow("trees", "read")
    diagram.arrow("read", "regret", shift=0.08)
    diagram.arrow("regret", "read", kind="gradient", shift=0.08)
    diagram.arrow("regret", "falls")
    diagram.arrow("falls", "advantage")
    diagram.arrow("advantage", "loss")
    diagram.arrow("loss", "grow", kind="gradient", via=[(0.75, 0.7)])
    return diagram.draw()


def frontier_explorer(agents: Mapping[str, LearnedGNN], budget: int = 16) -> Explorer:
    """CartPole searches side by side, call by call, with the probability of growing each untried edge next."""

    @cache
    @torch.no_grad()
    def searched(name: str, lean: int, seed: int) -> tuple[Sketch, np.ndarray, np.ndarray]:
        agent = replace(agents[name], budget_cost=0.0)
        decision = agent.act([leaning(lean)], budget, seed)
        reading, growth = agent.network(decision.trees, decision.rule.record)
        chances = (growth[0].flatten(1) / agent.temperature).softmax(1).view_as(growth[0])
        return Sketch.of(decision), chances.numpy(), reading.log_policy[0].exp().numpy()

    def draw(calls: int, lean: int, seed: int) -> Figure:
        figure, panels = style.subplots(1, len(agents), size=(9.0, 4.0), fit=False, squeeze=False)
        figure.subplots_adjust(0.01, 0.08, 0.99, 0.86, wspace=0.03)
        reach = reach_of(searched(name, lean, seed)[0] for name in agents) + 1
        for axes, name in zip(panels[0], agents, strict=True):
            whole, chances, policy = searched(name, lean, seed)
            size = min(calls + 1, len(whole.parent))
            chances, policy = chances[size - 1], policy[size - 1]
            tree = Sketch(whole.parent[:size], whole.action[:size], whole.terminal[:size], int(policy.argmax()))
            draw_sketch(axes, tree, reach)
            shown = chances > 0.01
            stubs = [tree.edge(node, action) for node, action in np.argwhere(shown)]
            widths = 1 + 6 * chances[shown]
            axes.add_collection(LineCollection(stubs, colors=style.ORANGE, linewidths=widths), autolim=False)
            likeliest = f"the likeliest next edge has {chances.max():.0%}"
            axes.set_title(f"{name}: {likeliest}\nit would push right with probability {policy[1]:.2f}", fontsize=10)
        key = "Orange: untried edges, as wide as their chance of being next. Blue: the push that it now prefers."
        figure.text(0.5, 0.02, key, ha="center", size=9)
        return figure

    return Explorer(
        draw,
        calls=slider("Calls", range(budget + 1), min(12, budget)),
        lean=slider("Lean (degrees)", range(-9, 10, 3), 6),
        seed=slider("Seed", range(10)),
    )
