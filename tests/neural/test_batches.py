import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ebm_lm.neural.batches import group_by_length


@given(st.lists(st.integers(0, 300), max_size=60), st.integers(1, 500), st.integers(1, 20))
def test_groups_hold_each_sentence_once_within_their_limits(lengths, tokens, rows):
    lengths = np.array(lengths, np.int64)
    groups = group_by_length(lengths, tokens, rows, np.random.default_rng(0))
    assert sorted(i for group in groups for i in group) == list(range(len(lengths)))
    assert sorted(map(len, groups)) == sorted(map(len, group_by_length(lengths, tokens, rows)))
    for group in groups:
        width = lengths[group].max() + 1
        assert len(group) == 1 or (len(group) <= rows and len(group) * width <= tokens)
        assert width <= 2 * lengths[group].min() + 9
