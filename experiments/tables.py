"""Fill the tables of docs/results.md from experiments/results: `python experiments/tables.py`.

A study that has no saved results has no row.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from feal.report.statistics import Estimate, family, paired
from feal.storage.records import METRIC_COLUMNS

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
ECG_METRICS = ("accuracy", "uar", "minority_recall", "ece", "auroc_near", "auroc_far")
ECG_HEADER = ("Accuracy", "UAR", "Minority recall", "ECE", "AUROC near", "AUROC far")
COMPARED = ("feal", "random", "recommended")

Row = Sequence[str]


def study(name: str, calibrated: bool | None = None, **equal: str) -> pd.DataFrame:
    """A study's rows: the calibrated ones where it has any, unless `calibrated` says otherwise."""
    if not (file := HERE / "results" / f"{name}.csv").exists():
        return pd.DataFrame(columns=METRIC_COLUMNS)
    rows = pd.read_csv(file, keep_default_na=False)
    rows = rows[rows.calibrated == (rows.calibrated.any() if calibrated is None else calibrated)]
    rows.columns = [column.rpartition(".")[2] for column in rows.columns]
    for column, value in equal.items():
        rows = rows[rows[column] == value]
    return rows


def by_seed(rows: pd.DataFrame, metric: str, site: str = "") -> pd.Series:
    return rows[(rows.metric == metric) & (rows.site == site)].set_index("seed").value


def shown(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}.3f}" + (f" ± {estimate.margin:.3f}" if estimate.margin else "")


def interval(values: pd.Series) -> str:
    return "" if values.empty else shown(Estimate.of(values.to_numpy()))


def cells(rows: pd.DataFrame, metrics: Iterable[str]) -> list[str]:
    return [interval(by_seed(rows, metric)) for metric in metrics]


def worst_site(rows: pd.DataFrame) -> str:
    return interval(rows[(rows.metric == "uar") & (rows.site != "")].groupby("seed").value.min())


def against_random(rows: pd.DataFrame, metric: str) -> dict[str, str]:
    """Each strategy's interval, marked where it differs from random by a Holm-corrected paired test."""
    scores = {name: by_seed(own, metric) for name, own in rows.groupby("strategy")}
    control = scores["random"].to_dict()
    tests = family({name: (own.to_dict(), control) for name, own in scores.items() if name != "random"})
    marks = {name: " ▲" if t.estimate.mean > 0 else " ▼" for name, t in tests.items() if t.p < 0.05}
    return {name: interval(own) + marks.get(name, "") for name, own in scores.items()}


def strategies() -> Iterator[Row]:
    yield "Data", "Labels", *COMPARED
    for title, name in (
        ("ECG5000", "strategies-ecg5000"),
        ("heart_disease", "strategies-heart"),
        ("wbc_4sources", "strategies-wbc"),
    ):
        if len(rows := study(name)):
            yield title, str(rows.labels.max()), *map(against_random(rows, "uar").__getitem__, COMPARED)


def omega() -> Iterator[Row]:
    yield "Calibration", "UAR", "Difference from none", "ECE"
    none = study("wbc-uncalibrated")
    for title, rows in (
        ("None", none),
        ("ω, then training on all labels (the default)", study("strategies-wbc", strategy="random")),
        ("ω with the paper's plain hold-out", study("wbc-hold-out")),
    ):
        if len(rows):
            gap = paired(by_seed(rows, "uar").to_dict(), by_seed(none, "uar").to_dict())
            difference = shown(gap.estimate, "+") if gap and rows is not none else ""
            yield title, *cells(rows, ["uar"]), difference, *cells(rows, ["ece"])


def defaults() -> Iterator[Row]:
    yield "Strategy", "UAR", "Without ω", "ECE"
    for strategy, rows in study("digits").groupby("strategy"):
        plain = study("digits", calibrated=False, strategy=strategy)
        yield strategy, *cells(rows, ["uar"]), *cells(plain, ["uar"]), *cells(rows, ["ece"])


def beside_the_paper(entries: Iterable[tuple[str, pd.DataFrame, str]]) -> Iterator[Row]:
    yield "Method", "", *ECG_HEADER
    for title, rows, published in entries:
        if rows.empty:
            continue
        yield title, "ours", *cells(rows, ECG_METRICS)
        if published:
            yield "", "paper", *published.split()


def rivals() -> Iterator[Row]:
    def rival(name: str) -> pd.DataFrame:
        return study("ecg-rivals", baseline=name)

    return beside_the_paper(
        [
            ("**Hybrid-EDL**", study("ecg"), "0.940 0.743 0.672 0.059 0.816 0.958"),
            ("Hybrid-EDL on 4 sites", study("ecg-federated"), ""),
            ("Logistic regression", study("ecg-logistic"), ""),
            ("Softmax-FL", study("ecg-focal"), "0.922 0.710 0.646 0.073 0.681 0.746"),
            ("Softmax-AG", rival("none"), "0.934 0.725 0.663 0.068 0.706 0.771"),
            ("Mahalanobis", rival("mahalanobis"), "– – – – 0.788 0.951"),
            ("MC dropout", study("ecg-dropout"), "0.933 0.721 0.660 0.067 0.707 0.772"),
            ("Ensemble", rival("ensemble"), "0.938 0.728 0.667 0.062 0.708 0.798"),
            ("Early exits", rival("early-exit"), "0.936 0.726 0.665 0.062 0.710 0.810"),
            ("Bagging", rival("bagging"), "0.910 0.557 0.452 0.337 0.679 0.732"),
        ]
    )


def ucr_split() -> Iterator[Row]:
    return beside_the_paper(
        [("Hybrid-EDL", study("ecg-ucr"), ""), ("Logistic regression", study("ecg-ucr-logistic"), "")]
    )


def ablation() -> Iterator[Row]:
    return beside_the_paper(
        [
            ("Plain", study("ecg-plain", calibrated=False), "0.914 0.317 0.237 0.240 0.786 0.887"),
            ("ω", study("ecg-plain"), "0.915 0.647 0.588 0.172 0.789 0.902"),
            ("Oversampling", study("ecg-omega", False, rule="paper"), "0.940 0.690 0.622 0.062 0.790 0.920"),
            ("Both", study("ecg-omega", rule="paper"), ""),
            ("Both, rescaled", study("ecg-omega", rule="rescale"), ""),
        ]
    )


def few_labels(data: str) -> Iterator[Row]:
    yield "Head", "Strategy", "Allocation", "UAR", "Worst site", "Accuracy", "ECE"
    steps = [
        ("edl", "random", "equal", study(f"{data}-trained", strategy="random")),
        ("edl", "feal", "equal", study(f"{data}-trained", strategy="feal")),
        ("analytic", "random", "equal", study(f"{data}-equal", strategy="random")),
        ("analytic", "recommended", "equal", study(f"{data}-equal", strategy="recommended")),
        ("analytic", "recommended", "proportional", study(f"{data}-recipe", allocation="proportional")),
        ("**analytic**", "**recommended**", "**adaptive**", study(f"{data}-recipe", allocation="adaptive")),
        ("analytic", "all labels", "", study(f"{data}-equal", strategy="all-labels")),
    ]
    for *names, rows in steps:
        if len(rows):
            yield *names, *cells(rows, ["uar"]), worst_site(rows), *cells(rows, ["accuracy", "ece"])


def held_out() -> Iterator[Row]:
    yield "Data", "random", "recommended", "recommended without ω"
    for title, name in ("heart_disease", "heart-recipe"), ("breastmnist", "breast-recipe"):
        scores, plain = against_random(study(name), "uar"), study(name, False, strategy="recommended")
        yield title, scores["random"], scores["recommended"], *cells(plain, ["uar"])


def features() -> Iterator[Row]:
    yield "Features", "UAR, cells", "ECE", "UAR, lesions", "ECE"
    for title, name, equal in (
        ("ResNet-18's last layer alone", "last-layer", {}),
        ("ResNet-18, as in the recipe", "recipe", {"allocation": "adaptive"}),
        ("ResNet-50", "resnet50", {}),
        ("DINOv2-small at 98 pixels", "dinov2", {}),
    ):
        sets = [study(f"{data}-{name}", None, **equal) for data in ("cells", "lesions")]
        yield title, *(cell for rows in sets for cell in cells(rows, ("uar", "ece")))


TABLES: dict[str, Callable[[], Iterator[Row]]] = {
    "strategies": strategies,
    "omega": omega,
    "defaults": defaults,
    "rivals": rivals,
    "ucr-split": ucr_split,
    "ablation": ablation,
    "cells": lambda: few_labels("cells"),
    "lesions": lambda: few_labels("lesions"),
    "held-out": held_out,
    "features": features,
}


def markdown(name: str) -> str:
    header, *rows = TABLES[name]()
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def filled(page: str) -> str:
    """The page with the table after each `<!-- NAME -->` line made anew."""
    return re.sub(r"(<!-- ([\w-]+) -->\n)(\|.*\n)*", lambda mark: mark[1] + markdown(mark[2]), page)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
