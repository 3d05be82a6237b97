"""A study small enough to run hundreds of times, and ways to get between it and its sites."""

import csv

import made_up
import numpy as np
import pytest

import feal
from feal import engines
from feal.engines import checks
from feal.engines.local import InProcess
from feal.progress import silent
from feal.server import serve
from feal.storage import store
from feal.storage.folders import RunFolder

CLASSES = ["melanoma", "naevus", "keratosis"]


def quick_first(cases, count=1):
    """Cases for `parametrize`, of which all but the first `count` are slow."""
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.slow) for case in cases[count:])]


def rows(sites="ab", pool=24, test=9, classes=CLASSES):
    """Three overlapping clusters. The ids have leading zeros, which a spreadsheet drops."""
    rng, made = np.random.default_rng(0), []
    for site in sites:
        for index in range(pool + test):
            kind = index % 3
            features = {f"x{i}": round(rng.normal() + 1.5 * (i == kind), 3) for i in range(4)}
            split = "train" if index < pool else "test"
            made.append(
                {"id": f"{len(made):04}", "site": site, "split": split, "label": classes[kind], **features}
            )
    return made


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(path, table, encoding="utf-8", **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(table[0]), **dialect)
        writer.writeheader()
        writer.writerows(table)
    return path


def settings(source, changes=()):
    small = {
        "data.source": str(source),
        "device": "cpu",
        "model.width": 8,
        "train.rounds": 2,
        "train.epochs": 1,
        "train.learning_rate": 0.05,
        "query.cycles": 2,
        "query.budget": 5,
    }
    return made_up.for_head(small | dict(changes))


def experiment(source, changes=()):
    return feal.Experiment.load(None, settings(source, changes))


def run(study, out, progress=silent, until=None):
    engines.execute(study, out, progress, until)
    return outcome(out)


def outcome(out):
    """All that a run is for, byte for byte."""
    files = [out / "metrics.csv", out / "omega.csv", *out.glob("sites/*/labels.csv")]
    weights = store.read_arrays(RunFolder(out).model_file)[0]
    return {str(f.relative_to(out)): f.read_text("utf-8") for f in files} | {
        name: array.tobytes() for name, array in weights.items()
    }


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


class Meddling(InProcess):
    """The real transport, with `meddle(name, site, request) -> reply` in the way. None is no reply."""

    def __init__(self, sites, meddle):
        super().__init__(sites, silent)
        self._meddle = meddle

    def exchange(self, requests):
        replies = {name: self._meddle(name, self._sites[name], request) for name, request in requests.items()}
        return {name: reply for name, reply in replies.items() if reply is not None}


def run_through(meddle, study, out, progress=silent, without=()):
    sites = {name: s for name, s in checks.ready_sites(study, out, silent).items() if name not in without}
    serve(study, out, Meddling(sites, meddle), progress)
    return outcome(out)


def faithfully(name, site, request):
    return site.handle(request)


def afresh(name, site, request):
    """As a real centre serves: in a new process, which saves everything before it answers."""
    new = type(site)(name, site.experiment, "study", site.data, site.novel, site.folder)
    reply = new.handle(request)
    new.flush()
    return reply
