"""Masked sums in fixed point, against Python's exact fractions."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal.federation import fixed_point
from feal.federation.fixed_point import Field, FixedPoint

PRECISIONS = [fixed_point.WEIGHTS, fixed_point.GRAM, fixed_point.SUMS, fixed_point.RAW]
EDGES = np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], np.uint64)


def coding_of(precision, size, centres, dtype=float):
    return FixedPoint({"x": Field((size,), np.dtype(dtype), precision)}, centres)


def masked_total(coding, values, rng):
    """Half of the masks' words are those at which a carry is most easily lost."""
    rows, total = [coding.encode({"x": each}) for each in values], coding.zeros()
    for first, second in itertools.pairwise(rows):
        mask = rng.integers(0, 2**64, coding.size, np.uint64)
        mask = np.where(rng.random(coding.size) < 0.5, rng.choice(EDGES, coding.size), mask)
        coding.add(first, mask)
        coding.add(second, mask, subtract=True)
    for row in rows:
        coding.add(total, row)
    return total


def limit_of(precision, centres):
    return 2.0 ** (64 * precision.words - 2 - precision.bits) / centres


@pytest.mark.parametrize("precision", PRECISIONS, ids=["weights", "gram", "sums", "raw"])
@given(data=st.data())
def test_the_masks_cancel_and_leave_the_exact_sum_within_the_rounding(precision, data):
    centres = data.draw(st.integers(2, 5))
    limit, coding = limit_of(precision, centres), coding_of(precision, 3, centres)
    row = st.lists(st.floats(-limit, limit) | st.floats(-1, 1), min_size=3, max_size=3)
    values = np.array(data.draw(st.lists(row, min_size=centres, max_size=centres)))
    assert not any(coding.overflow({"x": each}) for each in values)
    total = masked_total(coding, values, np.random.default_rng(centres))
    assert coding.is_whole(total)
    for found, column in zip(coding.decode(total)["x"], values.T, strict=True):
        exact = sum(map(Fraction, column))
        assert abs(Fraction(found) - exact) <= Fraction(centres, 2 << precision.bits) + abs(exact) / 2**51


def test_counts_are_exact_beyond_what_a_float_holds():
    values = np.array([[2**60 + 1, -5, 0], [2**60 + 2, 3, 0], [7, 1, 0]])
    coding = coding_of(fixed_point.COUNTS, 3, 3, np.int64)
    total = masked_total(coding, values, np.random.default_rng(0))
    assert coding.decode(total)["x"].tolist() == [2**61 + 10, -1, 0]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_value_that_could_overflow_is_named(precision):
    coding, limit = coding_of(precision, 1, 4), limit_of(precision, 4)
    for value in 1.01 * limit, -1.01 * limit, np.nan, np.inf:
        assert coding.overflow({"x": np.array([value])}).startswith("x has a value beyond")
    total = masked_total(coding, np.full((4, 1), -limit), np.random.default_rng(0))
    assert coding.decode(total)["x"] == -4 * limit


def test_a_sum_that_lacks_a_row_or_has_one_twice_is_not_whole():
    coding, rng = coding_of(fixed_point.WEIGHTS, 2, 3), np.random.default_rng(0)
    assert [coding.is_whole(masked_total(coding, np.ones((n, 2)), rng)) for n in (2, 3, 4)] == [0, 1, 0]
