"""This module finds which samples are of one patient, from wherever the data says it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.layouts import naming
from feal.data.sample_table import repeated_ids
from feal.data.tables import identifiers
from feal.data.tables.identifiers import FEWEST
from feal.schema import plain_name

Texts: TypeAlias = "pd.Series[str]"
MOST_SAMPLES_EACH = 100
"""An id whose name does not tell what it is for is not taken for a patient's if it has more on average."""
_GAPS = ("?", "na", "n/a", "nan", "null")
_PLACEHOLDER = re.compile(r"anon(ym(ous|i[sz]ed))?|unknown|none|de-?identified|redacted|removed|-+")
_PARTS_OF_PATIENTS = re.compile(r"(?i)slide|wsi|video|record|scan|series|volume")
_VIEWS = "left|right|l|r|od|os|cc|mlo|frontal|lateral|slice|frame|visit|view|patch|tile|aug|ses|session"
_PATIENT_IN_PATH = re.compile(
    rf"(?<![a-z])((?:{identifiers.PATIENT_WORDS})[ _.-]?(?:id|no)?[ _.-]?\d+"
    r"|(?:sub-|(?:patient|subject)[_-])[a-z]{1,7}\d+|sub-[a-z]+(?=[_/]ses|/anat)|tcga-\w\w-\w{4})"
)
_GUESSES_IN_PATH = (
    re.compile(r"(?<![a-z])(case[ _.-]?\d+)"),
    # The last one, since an archive may sort p10000032/ into p10/.
    re.compile(r"^.*(?<![a-z\d])(p[_-]?\d{2,})(?![a-z\d])"),
    re.compile(rf"(?:^|/)([^/]*?\d)[ _.-]+(?:{_VIEWS})(?![a-z])[^/]*$"),
    re.compile(r"(?:^|/)((?:[^/]*[_-])?\d+)[_-]\d{1,3}\.[a-z.]+$"),
)


@dataclass(frozen=True)
class _Candidate:
    """A candidate is one source of ids that may name the patients."""

    source: str
    ids: Texts
    is_guess: bool = False
    """Whether only its repeats suggest that it names patients."""

    @property
    def is_named(self) -> bool:
        """Whether it is a column whose header speaks of patients."""
        return identifiers.names_patients(self.source.removeprefix("column").strip(" '"))


def grouped(dataset: Dataset, config: DataConfig) -> Dataset:
    """Add the column `patient`, an id as typed, and `group`, which tells apart two sites' patient 1."""
    table, notes, taken = dataset.table.copy(), list(dataset.warnings), dataset.account.taken
    chosen = None
    if "group" in table and config.group != "none":
        chosen = _Candidate(taken.get("group", "the data's own"), _keys(table["group"]))
        if config.infer:
            chosen = replace(chosen, ids=_without_placeholders(chosen.ids, table, config, notes))
    if config.infer and config.group == "auto":
        chosen = _best(chosen, table, taken.get("id", "the ids"), config, notes)
    if config.group != "none" and "recording" in table and table["recording"].duplicated().any():
        chosen = _with_recordings(chosen, table["recording"])
    spare = [name for name in table.columns if name == "group" or name.startswith(identifiers.PREFIX)]
    table = table.drop(columns=spare)
    if chosen is None:
        return replace(dataset, table=table, warnings=notes)
    table["patient"] = table["group"] = chosen.ids
    source = chosen.source
    if (local := _local_ids(table, config, notes)).any():
        table.loc[local, "group"] = table["origin"].map(_key) + "/" + table["patient"]
        source += ", within each site"
    if config.infer and config.id == "auto":
        table["id"] = _numbered_repeats(table, dataset)
    count = table["group"].nunique()
    if (chosen.ids != "").all() and count < FEWEST and _files(table).sum() >= 50:
        notes.append(f"There are only {count} groups. If they are not patients, set data.group=none.")
    if chosen.is_guess:
        notes.append(
            f"Patients are taken from {chosen.source}, since those repeat. If that is wrong, name their "
            "column in data.group, or set it to none."
        )
    return replace(dataset, table=table, warnings=notes).noting(group=source)


def _with_recordings(chosen: _Candidate | None, recordings: Texts) -> _Candidate:
    """Where no patient is known, a recording stands for one, so that its spans are not split apart."""
    if chosen is None:
        return _Candidate("the recordings", recordings)
    return replace(chosen, ids=chosen.ids.where(chosen.ids != "", recordings))


def _key(text: str) -> str:
    return "" if (key := plain_name(text).casefold()) in _GAPS else key


def _keys(typed: Texts) -> Texts:
    codes, distinct = pd.factorize(typed.to_numpy(object))
    return pd.Series(np.array(list(map(_key, distinct)), object)[codes], typed.index, object)


def _files(table: pd.DataFrame) -> "pd.Series[bool]":
    """Mark one sample of each volume, and every other sample."""
    return ~table["volume"].duplicated() if "volume" in table else pd.Series(True, table.index)


def _sizes(ids: Texts, table: pd.DataFrame) -> "pd.Series[int]":
    return ids[_files(table) & (ids != "")].value_counts()


def _ties(ids: Texts, table: pd.DataFrame) -> int:
    """Count how many samples repeat an earlier one's id."""
    return int((_sizes(ids, table) - 1).sum())


def _sites(table: pd.DataFrame) -> Texts:
    return _keys(table["origin"]) if "origin" in table else pd.Series("", table.index, object)


def _without_placeholders(ids: Texts, table: pd.DataFrame, config: DataConfig, notes: list[str]) -> Texts:
    """An anonymiser gives all of a site's files one id, which has far more files than any real patient."""
    is_void = ids.isin([key for key in ids.unique() if _PLACEHOLDER.fullmatch(key)])
    if config.group == "auto":
        sites = _sites(table)
        is_shared = ids.groupby(sites).transform("nunique") == 1
        real = _sizes(ids[~is_shared & ~is_void], table[~is_shared & ~is_void])
        size = _files(table).groupby(sites).transform("sum")
        is_void |= is_shared & (size >= max(FEWEST, 2 * max(real, default=0) + 1)) & (ids != "")
    if is_void.any():
        notes.append(
            f"{is_void.sum()} samples have a patient id such as 'Anonymous', or one that all of their site's "
            "samples share. It is ignored. If some are of one patient, say which in a column 'patient'."
        )
    return ids.mask(is_void, "")


def _best(
    given: _Candidate | None, table: pd.DataFrame, id_source: str, config: DataConfig, notes: list[str]
) -> _Candidate | None:
    """Choose the coarsest of what plainly names patients, such as patients before their lesions."""
    plain, guesses = [given] if given else [], []
    for name in (name for name in table.columns if name.startswith(identifiers.PREFIX)):
        header, ids = name.removeprefix(identifiers.PREFIX), _keys(table[name])
        if identifiers.names_patients(header, list(ids[:100])):
            plain.append(_Candidate(f"column '{header}'", _without_placeholders(ids, table, config, notes)))
        elif _could_be_patients(ids, table, header):
            guesses.append(_Candidate(f"the ids in column '{header}'", ids, is_guess=True))
    plain.sort(key=lambda candidate: not candidate.is_named)
    paths = _inner_paths(table)
    sizes = _sizes(ids := _found(_PATIENT_IN_PATH, paths), table)
    if len(sizes) > 1 and sizes.max() > 1 and not _is_class_or_site(ids, table):
        plain.append(_Candidate(f"the paths, as in '{sizes.index.min()}'", ids))
    if config.id == "auto" and not any(candidate.is_named for candidate in plain) and _repeats(table).any():
        ids = _without_placeholders(_keys(_typed_ids(table)), table, config, notes)
        plain.append(_Candidate(f"the repeats in {id_source}", ids))
    best = plain[0] if plain else None
    for candidate in plain[1:]:
        best = candidate if best and _is_better(candidate.ids, best.ids, table) else best
    if best and (_ties(best.ids, table) or (best.ids != "").all()):
        return best
    guess = max(guesses, key=lambda candidate: _ties(candidate.ids, table), default=None)
    return guess or next(_guesses_in(paths, table), best)


def _is_better(ids: Texts, other: Texts, table: pd.DataFrame) -> bool:
    """Tell whether `ids` keep together more than all that `other` does, or `other` is too few."""
    if not _ties(other, table):
        return _ties(ids, table) > 0
    if len(_sizes(ids, table)) < FEWEST:
        return False
    tied = other.duplicated(keep=False) & (other != "")
    contains = (ids[tied] != "").all() and (ids[tied].groupby(other[tied]).nunique() == 1).all()
    return len(_sizes(other, table)) < FEWEST or bool(contains and _ties(ids, table) > _ties(other, table))


def _could_be_patients(ids: Texts, table: pd.DataFrame, header: str = "") -> bool:
    """Tell whether ids repeat within a site, and are too many to stand for kinds of sample."""
    sizes = _sizes(ids, table)
    if len(sizes) < FEWEST or sizes.max() == 1 or _is_class_or_site(ids, table):
        return False
    is_small = sizes.mean() <= MOST_SAMPLES_EACH or bool(_PARTS_OF_PATIENTS.search(header))
    return is_small and _ties((_sites(table) + "/" + ids).where(ids != "", ""), table) > 0


def _inner_paths(table: pd.DataFrame) -> Texts:
    paths = list(table["path"]) if "path" in table else [""] * len(table)
    start = os.path.commonprefix(paths).rfind(os.sep) + 1  # noqa: RUF071
    return pd.Series([path[start:].replace(os.sep, "/").casefold() for path in paths], table.index, object)


def _found(pattern: re.Pattern[str], paths: Texts) -> Texts:
    parts = {path: found[1] if (found := pattern.search(path)) else "" for path in paths.unique()}
    return paths.map(parts).astype(object)


def _guesses_in(paths: Texts, table: pd.DataFrame) -> Iterator[_Candidate]:
    """Yield numbers that several files share, as in `case_7/`, `7_left.png`, `7_2.png` or `7/`."""
    if "path" not in table:
        return
    for pattern in _GUESSES_IN_PATH:
        ids = _found(pattern, paths)
        if 2 * (ids != "").sum() > len(ids) and _could_be_patients(ids, table):
            yield _Candidate("the numbers in the files' paths", ids, is_guess=True)
    for names in zip(*(path.split("/")[:-1] for path in paths), strict=False):
        ids, distinct = pd.Series(names, table.index, object), set(names)
        are_cases = naming.are_numbered(distinct) and not naming.are_parts(distinct)
        if are_cases and _could_be_patients(ids, table):
            yield _Candidate("the numbers of the files' folders", ids, is_guess=True)


def _is_class_or_site(ids: Texts, table: pd.DataFrame) -> bool:
    others = (table[role] for role in ("label", "origin") if role in table)
    return any(ids.nunique() == other.nunique() == len(set(zip(ids, other, strict=True))) for other in others)


def _typed_ids(table: pd.DataFrame) -> Texts:
    return table["id"].str.replace(r"#\d{3,}$", "", regex=True) if "volume" in table else table["id"]


def _repeats(table: pd.DataFrame) -> "pd.Series[bool]":
    return repeated_ids(table) & (table["id"] != "")


def _numbered_repeats(table: pd.DataFrame, dataset: Dataset) -> Texts:
    """Name a patient's rows `7`, `7#2` and so on. Mere copies keep their id, and so are refused."""
    if not (repeats := _repeats(table)).any():
        return table["id"]
    copies = repeated_ids(table.assign(content=dataset.digests[dataset.rows]), "content")
    if copies[repeats].all() or not repeated_ids(table, "group")[repeats].all():
        return table["id"]
    typed = _typed_ids(table)
    numbers = _files(table).groupby([_sites(table), typed]).cumsum()
    ids = zip(table["id"], typed, numbers, strict=True)
    named = [whole.replace(base, f"{base}#{n}", 1) if base and n > 1 else whole for whole, base, n in ids]
    return pd.Series(named, table.index, object)


def _local_ids(table: pd.DataFrame, config: DataConfig, notes: list[str]) -> "pd.Series[bool]":
    """Mark the samples of the sites that number their own patients.

    To take two patients for one is harmless, and the reverse leaks. So ids count within a site only where
    most of them recur elsewhere, and the labels show that they are not the same people.
    """
    known, sites = table["patient"] != "", _sites(table)
    nowhere = pd.Series(False, table.index)
    if "origin" not in table or config.group_scope != "auto" or not config.infer:
        return known if "origin" in table and config.group_scope == "site" else nowhere
    recurs = known & (sites.groupby(table["patient"]).transform("nunique") > 1)
    first = known & ~pd.DataFrame({"site": sites, "patient": table["patient"]}).duplicated()
    shared, total = ((first & marks).groupby(sites).transform("sum") for marks in (recurs, known))
    if not (suspect := known & (shared >= 3) & (2 * shared > total)).any():
        return nowhere
    count = table["patient"][suspect & recurs].nunique()
    compared = table["patient"].isin(table["patient"][suspect & recurs]) & (table["label"] != "")
    if _are_unrelated(table["patient"][compared], sites[compared], table["label"][compared]):
        notes.append(
            f"{count} patient ids recur across sites with unrelated labels, so each site is taken to number "
            "its own patients. If they are the same people, set data.group_scope=all."
        )
        return suspect
    notes.append(
        f"{count} patient ids recur across sites, and each is taken for one patient. If each site numbers "
        "its own, set data.group_scope=site."
    )
    return nowhere


def _are_unrelated(patients: Texts, sites: Texts, labels: Texts) -> bool:
    """Tell whether an id's labels at two sites agree no better than chance, by Fleiss's κ."""
    rows = pd.DataFrame({"patient": patients, "site": sites, "label": labels})
    shares = rows.groupby(["patient", "site"])["label"].value_counts(normalize=True)
    visits = rows.groupby("patient")["site"].nunique()
    pairs = (visits * (visits - 1)).sum()
    chance = ((shares.groupby("label").sum() / visits.sum()) ** 2).sum()
    if pairs < 2 * FEWEST or chance > 0.95:
        return False
    agreement = ((shares.groupby(["patient", "label"]).sum() ** 2).sum() - (shares**2).sum()) / pairs
    return bool((agreement - chance) / (1 - chance) < min(0.5, 2 / np.sqrt(pairs / 2)))
