"""This module tells copies of one sample from the identical samples of different people."""

import numpy as np
import pandas as pd

from feal.maths.arrays import Array

RARE = 0.05
"""A row that chance would give fewer times than this in its table has been copied, if it repeats."""
RARE_AMONG_PATIENTS = 1e-6
"""The same where the data says that the rows are of different patients, which takes more to disprove."""
MOST_PATIENTS = 3
"""Content that more patients share is a default or a placeholder, such as a blank slice."""
_FINE_MEASUREMENT = 0.01


def expected_rows(values: Array, rows: Array, sites: Array, places: Array) -> Array:
    """Estimate how often each sample at `places` would occur at its site if columns were independent.

    `rows` are all samples' rows of `values`. Sites are judged apart, as real centres would judge them.
    """
    expected = np.zeros(len(places))
    for site in pd.unique(sites[places]):
        members, here = np.flatnonzero(sites == site), sites[places] == site
        asked, chance = np.searchsorted(members, places[here]), np.full(here.sum(), float(len(members)))
        for column in range(values.shape[1]):
            codes = pd.factorize(values[rows[members], column], use_na_sentinel=False)[0]
            counts = np.bincount(codes)
            # Where nearly all values are different, there are far more possible values than the table shows.
            is_fine = len(counts) > max(0.8 * len(members), 3)
            chance *= counts[codes[asked]] / len(members) * (_FINE_MEASUREMENT if is_fine else 1)
            if chance.max() < RARE_AMONG_PATIENTS:
                break
        expected[here] = chance
    return expected


def by_chance(contents: Array, patients: Array, expected: Array) -> Array:
    """Mark the repeated rows of a table that are alike by chance. A patient of 0 is not known."""
    codes = pd.factorize(contents)[0]
    sharing = _patients_sharing(codes, patients)
    limit = np.where(sharing > 1, RARE_AMONG_PATIENTS, RARE)
    return np.asarray(((np.bincount(codes, expected >= limit[codes]) > 0) | (sharing > MOST_PATIENTS))[codes])


def placeholders(contents: Array, patients: Array) -> Array:
    """Mark the images, recordings or signals that many patients have beside other samples."""
    codes, people = pd.factorize(contents)[0], pd.factorize(patients)[0]
    has_others = pd.Series(codes).groupby(people).transform("nunique").to_numpy() > 1
    return np.asarray(_patients_sharing(codes, patients * has_others)[codes] > MOST_PATIENTS)


def _patients_sharing(codes: Array, patients: Array) -> Array:
    pairs = pd.DataFrame({"code": codes, "patient": patients})[patients != 0].drop_duplicates()
    return np.bincount(pairs["code"].to_numpy(), minlength=codes.max() + 1)
