"""The settings of a search, in the form that the compiled loop reads."""

import math
from typing import NamedTuple

#: The selection rules.
UCT, PUCT, GUMBEL, ALPHAGO, LEARNED = range(5)


class Plan(NamedTuple):
    """A rule and its constants. Each rule reads its own group; the agents document them and check their ranges."""

    rule: int
    # From the problem.
    discount: float = 1.0  # γ, negated in a two-player game so that one formula also changes sides
    noise: float = 0.0
    lowest: float = math.inf  # fixed bounds on Q, if the problem has them
    highest: float = -math.inf
    # UCT, PUCT and ALPHAGO.
    exploration: float = 0.0
    # UCT and ALPHAGO.
    rollout_limit: int = 0
    charge_rollouts: bool = True
    rollout_policy: int = 0  # the address of a SCORE rule, or 0 for uniformly random play
    # PUCT.
    exploration_base: float = 1.0
    root_noise_share: float = 0.0
    # GUMBEL.
    considered: int = 0
    visit_offset: float = 0.0
    value_weight: float = 0.0
    # ALPHAGO.
    mixing: float = 0.0
    expansion_threshold: int = 0
    virtual_loss: int = 0
    parallel: int = 1
    prior_temperature: float = 1.0
    # LEARNED.
    value_scale: float = 1.0
    line_length: int = 1
    best_first: bool = False
    root_first: bool = False
    persistence: float = 0.0
    doubt: float = 0.0
    close_loops: bool = False
    time_limit: int = 1
    min_log_odds: float = -math.inf
