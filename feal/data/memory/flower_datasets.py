"""Each partition of Flower Datasets is a site. That package is optional, and is never imported here."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from feal.config.data import MAX_SITES, DataConfig
from feal.data.sample_table import SPLIT_WORDS
from feal.errors import InputError, clause, listed
from feal.schema import name_key


@dataclass
class Partitions:
    """These are Hugging Face data sets, each with its site and perhaps its split."""

    parts: list[tuple[dict[str, str], Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def partitions_of(data: Any, name: str, config: DataConfig) -> Partitions | None:
    """Load a `FederatedDataset` or a partitioner. For any other data, return None."""
    if not (package := sys.modules.get("flwr_datasets")):
        return None
    found = Partitions()
    if isinstance(data, package.FederatedDataset):
        _add_splits(found, data, name, config)
    elif isinstance(data, package.partitioner.Partitioner):
        if not data.is_dataset_assigned():
            raise InputError(f"{name} is a partitioner without data. Set its `dataset` first.")
        found.parts = [({"site": site}, part) for site, part in _sites(data, name, found.notes).items()]
    else:
        return None
    return found


def _add_splits(found: Partitions, federated: Any, name: str, config: DataConfig) -> None:
    """Of the splits without a partitioner, the test set is the federation's, and the others are left out."""
    with _loading(name):
        partitioners = {str(split): one for split, one in federated.partitioners.items()}
    # `load_split` would report to Flower's telemetry, and nothing public lists the splits.
    splits = {str(split): part for split, part in federated._dataset.items()}
    tested = _test_split(list(splits), config)
    pools = [split for split in partitioners if split != tested]
    if not pools and tested and len(splits) == 1:
        pools, tested = [tested], None
    if not pools:
        raise InputError(f"{name} has no partitioner for a split to train on. Give it one, as for 'train'.")
    sites = {split: _sites(one, name, found.notes) for split, one in partitioners.items()}
    if tested in sites and (strays := sites[tested].keys() - {s for split in pools for s in sites[split]}):
        raise InputError(
            f"{name} has partitions of '{tested}' that no site would train on: {listed(sorted(strays))}. "
            f"Partition its splits alike, or give '{tested}' no partitioner, which makes it one test set."
        )
    for split, parts in sites.items():
        # A lone split says nothing of where to test, so a test set is drawn from it.
        known = {"split": split if _side(split) or config.test_split else "train"}
        known = known if tested or len(pools) > 1 else {}
        found.parts += [(known | {"site": site}, part) for site, part in parts.items()]
    if tested and tested not in sites:
        found.parts.append(({"split": tested, "site": ""}, splits[tested]))
    for split in splits.keys() - {*sites, tested}:
        if _side(split) != "val" or config.validation != "unused":
            found.notes.append(f"The split '{split}' has no partitioner, and is left out.")
    found.notes.sort()


def _side(split: str) -> str | None:
    return SPLIT_WORDS.get(name_key(split))


def _test_split(splits: list[str], config: DataConfig) -> str | None:
    named = None if config.test_split is None else name_key(str(config.test_split))
    wanted = [] if config.split == "none" else [_side(named) or named] if named else ["test", "val"]
    return next(
        (split for key in wanted for split in splits if (_side(split) or name_key(split)) == key), None
    )


def _sites(partitioner: Any, name: str, notes: list[str]) -> dict[str, Any]:
    """A site is named by its natural id if it has one, and otherwise by its partition's."""
    with _loading(name):
        count = partitioner.num_partitions
    if count > MAX_SITES:
        raise InputError(
            f"{name} has {count:,} partitions, and the limit is {MAX_SITES:,} sites. Group them."
        )
    with _loading(name):
        parts = [partitioner.load_partition(number) for number in range(count)]
    if len({tuple(part.column_names) for part in parts}) > 1:
        raise InputError(f"{name} splits the columns among its partitions. feal needs it to split the rows.")
    natural = getattr(partitioner, "partition_id_to_natural_id", {})
    names = [
        str(natural.get(number, f"partition-{number:0{len(str(count - 1))}}")) for number in range(count)
    ]
    if empty := sum(not len(part) for part in parts):
        notes.append(f"{empty} of {count} partitions are empty, and are left out.")
    return {site: part for site, part in zip(names, parts, strict=True) if len(part)}


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"Flower Datasets could not load {name}: {clause(error)}.") from error
