"""The compiled softmax, which has an exponential of its own, against PyTorch's."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lessons_lib.search.streams import argmax, softmax

SCORES = st.lists(st.floats(-30, 30) | st.floats(-1e4, 1e4) | st.just(-np.inf), min_size=1, max_size=40)


@given(SCORES.filter(lambda scores: max(scores) > -np.inf))
def test_softmax_and_argmax_match_the_libraries(scores):
    ours = np.array(scores)
    assert argmax(ours) == np.argmax(scores)
    softmax(ours)
    np.testing.assert_allclose(ours, torch.tensor(scores, dtype=torch.float64).softmax(0), rtol=1e-12, atol=1e-300)
    assert not ours[np.isinf(scores)].any()


def test_softmax_does_not_hide_a_nan():
    scores = np.array([0.0, np.nan, 1.0])
    softmax(scores)
    assert np.isnan(scores).all()
