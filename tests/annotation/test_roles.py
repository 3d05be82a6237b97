import math
from collections import Counter
from itertools import combinations, pairwise

import made_up
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feal.annotation.labels import assign_roles
from feal.annotation.ledger import TRAIN, VALIDATION, Ledger

BATCHES = st.lists(st.lists(st.integers(0, 7), max_size=12), min_size=1, max_size=4)


def cycles(batches, share, restart=True):
    """After each batch, the group and the role of every sample so far."""
    groups, assigned = [], []
    for cycle, batch in enumerate(batches):
        groups = [*groups, *batch]
        assigned = assign_roles(np.array(groups, int), assigned, share, np.random.default_rng(cycle), restart)
        yield list(zip(groups, assigned, strict=True))


def held(samples):
    return [place for place, (_, role) in enumerate(samples) if role == VALIDATION]


@settings(max_examples=300)
@given(BATCHES, st.floats(0, 0.99), st.booleans())
def test_validation_comes_as_near_its_share_as_whole_groups_can(batches, share, restart):
    for before, now in pairwise([[], *cycles(batches, share, restart)]):
        trained_on = set() if restart else {group for group, role in before if role == TRAIN}
        sizes = Counter(group for group, _ in now if group not in trained_on).values()
        sums = {sum(chosen) for count in range(len(sizes) + 1) for chosen in combinations(sizes, count)}
        target = min(math.floor(share * len(now) + 0.5), max(len(now) - 1, 0))
        assert len(held(now)) == max(total for total in sums if total <= target)
        assert len(set(now)) == len(dict(now))
        assert all(dict(now)[group] == TRAIN for group in trained_on)


@pytest.mark.parametrize("restart", [True, False])
def test_samples_without_groups_keep_the_roles_that_stored_runs_gave_them(restart):
    stages = list(cycles(np.random.default_rng(1).permutation(60).reshape(4, 15), 0.2, restart))
    assert held(stages[-1]) == [6, 10, 14, 20, 24, 25, 31, 37, 44, 46, 56, 58]
    assert all(now[: len(before)] == before for before, now in pairwise(stages))


def test_validation_keeps_its_share_across_small_batches():
    assert len(held(list(cycles(np.arange(60).reshape(30, 2), 0.2))[-1])) == 12


def test_a_held_out_group_that_outgrows_the_share_gives_way_to_new_groups_before_trained_ones():
    groups = np.array([0, 1, 2, 3, 0, 0, 4, 4])
    assigned = assign_roles(groups, [VALIDATION, TRAIN, TRAIN, TRAIN], 0.25, np.random.default_rng(0), True)
    assert assigned == [TRAIN] * 6 + [VALIDATION] * 2


def test_strategies_hold_out_equally_many_labels_of_grouped_data(tmp_path):
    source = made_up.table(tmp_path, sites=1)
    frame = pd.read_csv(source).sort_values(["split", "u"])
    # Neighbours share a patient, so a strategy that favours a region returns to the same patients.
    frame["patient"] = frame.split + (frame.groupby("split").cumcount() // 9).astype(str)
    frame.to_csv(source, index=False)
    patient, moves = frame.set_index("id").patient, 0
    for strategy in ("random", "entropy"):
        chosen = {"query.strategy": strategy, "query.cycles": 4, "query.budget": 10}
        folder = made_up.run(source, tmp_path / strategy, chosen | {"calibration.validation": 0.2})
        stages = [Ledger(folder.site("s0") / "ledger.sqlite").entries(cycle) for cycle in (1, 2, 3, 4)]
        assert [sum(entry.role == VALIDATION for entry in stage) for stage in stages] == [2, 4, 6, 8]
        for stage in stages:
            sides = {(patient[entry.id], entry.role) for entry in stage}
            assert len(sides) == len(dict(sides))
        assert pd.read_csv(folder.site("s0") / "labels.csv").role.tolist() == [e.role for e in stages[-1]]
        moves += sum(now[: len(before)] != before for before, now in pairwise(stages))
    assert moves
