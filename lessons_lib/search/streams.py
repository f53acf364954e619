"""One random stream per tree (SplitMix64; Steele, Lea and Flood 2014), so the order of work changes nothing."""

import math

import numpy as np

from lessons_lib.compiled import inline_kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline_kernel
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline_kernel
def first_position(seed: int, tree: int) -> np.uint64:
    return _scramble(_scramble(np.uint64(seed) + _GOLDEN) + np.uint64(tree))


@inline_kernel
def uniform(streams: np.ndarray, tree: int) -> float:
    """A draw from the open interval (0, 1)."""
    streams[tree] += _GOLDEN
    return (float(np.int64(_scramble(streams[tree]) >> np.uint64(12))) + 0.5) * 2.0**-52


@inline_kernel
def normal(streams: np.ndarray, tree: int) -> float:
    return math.sqrt(-2 * math.log(uniform(streams, tree))) * math.cos(2 * math.pi * uniform(streams, tree))


@inline_kernel
def choose(streams: np.ndarray, tree: int, weights: np.ndarray) -> int:
    """An index with probability proportional to its weight, or -1 if no weight is positive."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index]
    remaining, chosen = total * uniform(streams, tree), -1
    for index in range(len(weights)):
        if weights[index] > 0:
            chosen = index
            remaining -= weights[index]
            if remaining < 0:
                break
    return chosen


@inline_kernel
def exponentiate(scores: np.ndarray) -> float:
    """Replace each score with e^(score - the best score), and return their sum."""
    best, top = 0, -math.inf
    for index in range(len(scores)):
        best, top = index if scores[index] > top else best, max(top, scores[index])
    scores[best] = total = 1.0
    for other in range(len(scores) - 1):  # Counting past the best, because a branch would be mispredicted.
        index = other + (other >= best)
        scores[index] = math.exp(scores[index] - top)
        total += scores[index]
    return total


@inline_kernel
def softmax(scores: np.ndarray) -> None:
    """Turn scores into probabilities, in place. A score of minus infinity gets none."""
    share = 1 / exponentiate(scores)
    for index in range(len(scores)):
        scores[index] *= share
