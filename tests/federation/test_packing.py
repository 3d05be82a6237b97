import numpy as np
import pytest

from feal.federation import packing
from feal.federation.messages import Computed, decode, encode


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
@pytest.mark.parametrize("filled", [0, 1, 300, 6000])
def test_arrays_arrive_as_they_were_and_counts_cost_what_they_hold(dtype, filled):
    rng, counts = np.random.default_rng(0), np.zeros(6000, dtype)
    counts[rng.permutation(6000)[:filled]] = rng.integers(1, 2**31, filled)
    reply = Computed(arrays={"counts": counts.reshape(3, 2, 1000).T, "after": np.array(7)})

    kind, fields, sent = encode(reply)
    received = decode(kind, fields, sent).arrays

    assert list(received) == ["counts", "after"]
    np.testing.assert_array_equal(received["counts"], reply.arrays["counts"], strict=True)
    cells = 6000 if dtype is np.float64 or filled == 6000 else 4 + 2 * filled
    assert sum(array.nbytes for array in sent.values()) == cells * counts.itemsize + 8
    assert reply.size() == len(fields) + cells * counts.itemsize + 8


@pytest.mark.parametrize(
    "content",
    [[], 3, [1, 8, 9, 1], [1, 8, 2], [1, -8], [2, 1 << 20, 1 << 20], [1.0, 8.0, 2.0, 1.0], [[1, 8]]],
)
def test_a_malformed_packed_array_is_refused(content):
    with pytest.raises(ValueError):  # noqa: PT011
        packing.unpacked({packing.MARK + "counts": np.array(content)})
