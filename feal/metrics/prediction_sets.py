"""A class belongs in a site's prediction sets from the conformal threshold that is computed here."""

import numpy as np

from feal.maths.arrays import Array
from feal.metrics import intervals


def threshold(true: Array, patients: Array, coverage: float) -> float | None:
    """Compute it from the true classes' probabilities, unless the patients are too few for `coverage`.

    It leaves room for one more patient whose samples are all missed. That must hold both when patients weigh
    the same (Lee, Barber and Willett, 2023) and when samples do. With one sample a patient, both give the
    ⌈(n + 1)·coverage⌉-th largest probability.
    """
    order = np.argsort(-true)
    _, owners, sizes = np.unique(patients[order], return_inverse=True, return_counts=True)
    weighings = (1 / sizes[owners], 1.0), (np.ones(len(true)), intervals.unseen_size(patients))
    rank = max(
        int(np.searchsorted(weights.cumsum(), coverage * (weights.sum() + unseen) - 1e-7))
        for weights, unseen in weighings
    )
    return float(true[order[rank]]) if rank < len(true) else None
