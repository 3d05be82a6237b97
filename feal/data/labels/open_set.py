"""In an open set, the pools also hold classes outside the task, which `data.unknown` names."""

from dataclasses import replace

import pandas as pd

from feal.config.data import UNKNOWN, DataConfig
from feal.data.dataset import Dataset
from feal.errors import InputError, did_you_mean
from feal.schema import name_key, plain_name
from feal.targets import TARGETS


def names(config: DataConfig) -> dict[str, str]:
    """Give the unknown classes as they were typed, by their keys."""
    return {name_key(str(name)): plain_name(str(name)) for name in config.unknown}


def for_reading(config: DataConfig) -> DataConfig:
    """A reader that goes by `data.classes` has to take the unknown classes too."""
    if config.classes is None:
        return config
    listed = {name_key(str(name)) for name in config.classes}
    further = [name for key, name in names(config).items() if key not in listed]
    return config.model_copy(update={"classes": [*config.classes, *further]})


def marked(dataset: Dataset, config: DataConfig) -> Dataset:
    """Note the unknown classes, as the data spells them. A real centre need not have any of them."""
    if not (unknown := names(config)):
        return dataset
    if not TARGETS[task := dataset.task].one_class:
        raise InputError(f"data.unknown sets classes of samples aside, which {task} data has not. Unset it.")
    if "" in unknown:
        raise InputError("data.unknown has an empty name. List the classes that are outside the task.")
    if UNKNOWN in config.ood:
        raise InputError("data.ood.unknown has the name of the test samples of data.unknown. Rename it.")
    spelt = {name_key(name): name for name in dataset.classes or pd.unique(dataset.column("label"))}
    if UNKNOWN in spelt.keys() - unknown.keys():
        raise InputError(
            f"The class '{spelt[UNKNOWN]}' is spelt like the answer for a sample of data.unknown. "
            "Add it to data.unknown, or rename it."
        )
    return replace(dataset, unknown=[spelt.get(key, name) for key, name in unknown.items()])


def require_in(dataset: Dataset) -> None:
    """Check `data.unknown` against all sites' data. Where labels are lacking, annotators may find more."""
    found = list(pd.unique(dataset.column("label")))
    if not dataset.unknown or "" in found:
        return
    if lacking := [name for name in dataset.unknown if name not in found]:
        hint = did_you_mean(lacking[0], found)
        raise InputError(f"data.unknown names '{lacking[0]}', which no sample has. {hint}")
    if len({*(dataset.classes or found)} - {*dataset.unknown}) < 2:
        raise InputError("data.unknown leaves fewer than 2 classes to learn. Name fewer in it.")
