"""The learned search beside Gumbel on three problems such as a learner writes, with default settings.

Run it with `python -m benchmarks.own_problems 8-puzzle`, or with `twiddle` or `lights-out`.
"""

import argparse

import numpy as np

from lessons_lib import Simulator
from lessons_lib.problems.contract import Rule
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


#: Twiddle has the same nine tiles and no gap. A move turns one of the four 2×2 blocks a quarter, either way.
BLOCKS = np.array([corner + np.array([0, 1, 4, 3])[::way] for corner in (0, 1, 3, 4) for way in (1, -1)])


def turn(tiles: np.ndarray, action: int) -> tuple[np.ndarray, float, bool]:
    after, cells = tiles.copy(), BLOCKS[action]
    after[cells[1:]], after[cells[0]] = tiles[cells[:-1]], tiles[cells[-1]]
    return after, -1.0, bool((after == SOLVED).all())


#: In Lights Out, pressing one of 4×4 lamps switches it and its neighbours.
CELLS = np.array(list(np.ndindex(4, 4)))
SWITCHED = np.abs(CELLS[:, None] - CELLS).sum(axis=2) <= 1


def press(lamps: np.ndarray, action: int) -> tuple[np.ndarray, float, bool]:
    after = lamps ^ SWITCHED[action]
    return after, -1.0, not after.any()


def scrambler(solved: np.ndarray, move: Rule, actions: int, fewest: int, most: int) -> Rule:
    """A `start` that makes `fewest` to `most` random moves from `solved`, and more if those lead back to it."""

    def scrambled(rng: np.random.Generator) -> np.ndarray:
        state, moves = solved, rng.integers(fewest, most + 1)
        while moves > 0 or (state == solved).all():
            state, moves = move(state, int(rng.integers(actions)))[0], moves - 1
        return state

    return scrambled


def main() -> None:
    twiddled = scrambler(SOLVED, turn, len(BLOCKS), 4, 10)
    lit = scrambler(np.zeros(len(CELLS), bool), press, len(CELLS), 2, 8)
    puzzles = [
        Simulator(start, step, legal, observe, actions=list(MOVES), max_steps=60, name="8-puzzle", has_goal=True),
        Simulator(twiddled, turn, None, observe, actions=len(BLOCKS), max_steps=30, name="twiddle", has_goal=True),
        Simulator(lit, press, actions=len(CELLS), max_steps=20, name="lights-out", has_goal=True),
    ]
    by_name, parser = {puzzle.name: puzzle for puzzle in puzzles}, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("puzzle", choices=by_name)
    puzzle = by_name[parser.parse_args().puzzle]
    gumbel = "gumbel:search.stop_early=true"
    agents = ["gnn", "gnn:iterations=0", gumbel, f"{gumbel},warm_start=0.5,warm_start_agent=critic"]
    for problem in (puzzle, puzzle.compile()):
        results = study([problem], agents, budgets=[0, 8, 32], seconds=30, episodes=300, curve_points=0)
        print(problem, results.table(calls=True), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
