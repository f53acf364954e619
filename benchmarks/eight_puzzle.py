"""The learned search beside Gumbel on a problem that neither was tuned on, with default settings.

Run it with `python -m benchmarks.eight_puzzle`.
"""

import numpy as np

from lessons_lib import Simulator
from lessons_lib.training.study import study

SOLVED = np.arange(9)  # The tile in each cell, row by row. Tile 0 is the gap.
MOVES = {"up": -3, "down": 3, "left": -1, "right": 1}
OFFSETS = tuple(MOVES.values())


def legal(tiles: np.ndarray) -> np.ndarray:
    row, column = divmod(int(tiles.argmin()), 3)
    return np.array([row > 0, row < 2, column > 0, column < 2])


def step(tiles: np.ndarray, action: int) -> tuple[np.ndarray, float, bool]:
    after, gap = tiles.copy(), tiles.argmin()
    after[gap], after[gap + OFFSETS[action]] = tiles[gap + OFFSETS[action]], 0
    return after, -1.0, bool((after == SOLVED).all())


def start(rng: np.random.Generator) -> np.ndarray:
    """8 to 20 random moves from solved, none of which undoes the one before."""
    tiles, moves, undo = SOLVED, rng.integers(8, 21), -1
    while moves > 0 or (tiles == SOLVED).all():
        action = rng.choice(np.flatnonzero(legal(tiles) & (np.arange(4) != undo)))
        tiles, moves, undo = step(tiles, action)[0], moves - 1, action ^ 1
    return tiles


def observe(tiles: np.ndarray) -> np.ndarray:
    return tiles[:, None] == SOLVED


if __name__ == "__main__":
    puzzle = Simulator(start, step, legal, observe, actions=list(MOVES), max_steps=60, name="8-puzzle", has_goal=True)
    gumbel = "gumbel:search.stop_early=true"
    agents = ["gnn", "gnn:iterations=0", gumbel, f"{gumbel},warm_start=0.5,warm_start_agent=critic"]
    for problem in (puzzle, puzzle.compile()):
        results = study([problem], agents, budgets=[0, 8, 16, 32], seconds=30, episodes=300, curve_points=0)
        print(problem, results.table(calls=True), sep="\n\n", end="\n\n", flush=True)
