"""What `feal inspect` reports."""

from collections import Counter
from typing import Any

import numpy as np

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.labels import multilabel
from feal.data.samples import Truth
from feal.data.splitting.site_data import class_names
from feal.data.splitting.sites import federate
from feal.schema import mask_names


def describe(dataset: Dataset, config: DataConfig, seed: int) -> dict[str, Any]:
    """What `feal inspect --json` prints. In segmentation, a class counts the samples that show it."""
    sites = federate(dataset, config, seed)
    if dataset.masks:
        classes = dataset.classes or mask_names(dataset.masks.classes)
    else:
        classes = dataset.classes or class_names(dataset.column("label"))
    described = {}
    for name, site in sites.items():
        counts = _class_counts(dataset, site.pool_truth, classes)
        counts += _class_counts(dataset, site.test_truth, classes)
        described[name] = {
            "samples": len(site.pool) + len(site.test),
            "pool": len(site.pool),
            "test": len(site.test),
            "classes": {label: counts[label] for label in classes if counts[label]},
        }
    warnings = list(dict.fromkeys(note for site in sites.values() for note in site.warnings))
    if len(classes) < 2:
        warnings.append("Training needs at least 2 classes. Check data.label, or name them in data.classes.")
    return {
        "task": dataset.task,
        "samples": sum(len(site.pool) + len(site.test) for site in sites.values()),
        "classes": classes,
        "sites": described,
        "warnings": warnings,
    }


def _class_counts(dataset: Dataset, truth: Truth, classes: list[str]) -> Counter[str]:
    if dataset.multilabel:
        return Counter(
            {name: len(places) for name, places in multilabel.members(truth.names, classes).items()}
        )
    if not dataset.masks:
        return Counter(truth.names.tolist())
    shown = (np.bincount(dataset.masks.at(row).ravel()) for row in truth.rows[truth.names != ""])
    return Counter(name for counts in shown for name, count in zip(classes, counts, strict=False) if count)
