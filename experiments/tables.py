"""Fill the tables of docs/results.md from experiments/results: `python experiments/tables.py`.

A study that has no saved results has no row.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from feal import Experiment
from feal.report.statistics import Difference, Estimate, family, paired
from feal.storage.records import METRIC_COLUMNS

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
ECG_METRICS = ("accuracy", "uar", "minority_recall", "ece", "auroc_near", "auroc_far")
ECG_HEADER = ("Accuracy", "UAR", "Minority recall", "ECE", "AUROC near", "AUROC far")
WAYS = "local", "federated", "central"
FEW = "cells", "lesions"
TITLES = {"cells": "cells", "lesions": "lesions", "ecg5000": "ECG5000"}
TITLES |= {"heart": "heart_disease", "picai": "picai_marksheet"}

Row = Sequence[str]


def study(name: str, calibrated: bool | None = None, **equal: object) -> pd.DataFrame:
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


def of_sites(rows: pd.DataFrame) -> pd.DataFrame:
    """UAR, by seed and site."""
    return rows[(rows.metric == "uar") & (rows.site != "")].pivot(
        index="seed", columns="site", values="value"
    )


def pooled_and_sites(rows: pd.DataFrame) -> list[str]:
    return [*cells(rows, ["uar"]), interval(of_sites(rows).mean(axis=1))]


def mark(difference: Difference | None) -> str:
    return ("", " ▲", " ▼")[difference.sign] if difference else ""


def against(rows: pd.DataFrame, control: str = "random", metric: str = "uar") -> dict[str, str]:
    """Each strategy's interval, marked where it differs from the control by a Holm-corrected paired test."""
    scores = {name: by_seed(own, metric) for name, own in rows.groupby("strategy")}
    tests = family(
        {n: (own.to_dict(), scores[control].to_dict()) for n, own in scores.items() if n != control}
    )
    return {name: interval(own) + mark(tests.get(name)) for name, own in scores.items()}


def side_by_side(first: str, columns: dict[str, dict[str, str]], names: Iterable[str]) -> Iterator[Row]:
    yield first, *columns
    for name in names:
        yield name, *(column.get(name, "") for column in columns.values())


def strategies() -> Iterator[Row]:
    sets = {"ECG5000": "ecg5000", "heart_disease": "heart", "picai_marksheet": "picai", "wbc_4sources": "wbc"}
    found = {
        f"{t}, {rows.labels.max()}": rows for t, n in sets.items() if len(rows := study(f"strategies-{n}"))
    }
    means = [
        rows[(rows.metric == "uar") & (rows.site == "")].groupby("strategy").value.mean()
        for rows in found.values()
    ]
    ranks = pd.concat(means, axis=1).rank(ascending=False).mean(axis=1).sort_values(kind="stable")
    columns = {title: against(rows) for title, rows in found.items()}
    return side_by_side(
        "Strategy", columns | {"Mean rank": ranks.map("{:.1f}".format).to_dict()}, ranks.index
    )


def published() -> Iterator[Row]:
    columns = {}
    for data in FEW:
        rows = study(f"{data}-published")
        scores = {name: by_seed(own, "uar").to_dict() for name, own in rows.groupby("strategy")}
        gaps = family({name: (own, scores["feal"]) for name, own in scores.items() if name != "feal"})
        columns[f"UAR, {data}"] = against(rows, "softmax-random")
        columns[f"Less feal's, {data}"] = {
            name: shown(gap.estimate, "+") + mark(gap) for name, gap in gaps.items()
        }
    return side_by_side("Method", columns, Experiment.load(HERE / "feal_published.toml").methods)


def rounds() -> Iterator[Row]:
    scores = against(study("rounds"), "block-random")
    yield "Query", "feal", "random"
    for title, name in ("After every round", "round"), ("After every six", "block"):
        yield title, scores.get(f"{name}-feal", ""), scores.get(f"{name}-random", "")


def joining() -> Iterator[Row]:
    yield "Data", "Site", "Alone", "Federated", "Gain", "All data pooled"
    for data in (*FEW, "heart"):
        if len(study(f"{data}-sharing")):
            alone, joined, pooled = (of_sites(study(f"{data}-sharing", sharing=way)) for way in WAYS)
            gains = family({site: (joined[site].to_dict(), alone[site].to_dict()) for site in joined})
            for site, gap in gains.items():
                scores = interval(alone[site]), interval(joined[site])
                yield data, site, *scores, shown(gap.estimate, "+") + mark(gap), interval(pooled[site])


def omega() -> Iterator[Row]:
    yield "Calibration", "UAR", "Difference from none", "ECE"
    none = study("wbc-uncalibrated")
    for title, rows in (
        ("None", none),
        ("ω, then training on all labels (the default)", study("strategies-wbc", strategy="random")),
        ("ω with the paper's plain hold-out", study("wbc-hold-out")),
    ):
        if len(rows):
            yield (
                title,
                *cells(rows, ["uar"]),
                "" if rows is none else gain(rows, none),
                *cells(rows, ["ece"]),
            )


def defaults() -> Iterator[Row]:
    yield "Strategy", "UAR", "Without ω", "ECE", "SVC", "Balanced SVC", "Less the balanced SVC's"
    for strategy, rows in study("digits").groupby("strategy"):
        plain = study("digits", calibrated=False, strategy=strategy)
        svcs = [by_seed(study("digits-svc", strategy=strategy, svc=s), "uar") for s in ("plain", "balanced")]
        own = *cells(rows, ["uar"]), *cells(plain, ["uar"]), *cells(rows, ["ece"])
        yield strategy, *own, *map(interval, [*svcs, by_seed(rows, "uar") - svcs[1]])


def beside_the_paper(entries: Iterable[tuple[str, pd.DataFrame, str]]) -> Iterator[Row]:
    yield "Method", "", *ECG_HEADER
    for title, rows, published in entries:
        if rows.empty:
            continue
        yield title, "ours", *cells(rows, ECG_METRICS)
        if published:
            yield "", "paper", *published.split()


def rivals() -> Iterator[Row]:
    return beside_the_paper(
        [
            ("Hybrid-EDL", study("ecg"), "0.940 0.743 0.672 0.059 0.816 0.958"),
            ("Logistic regression", study("ecg-logistic"), ""),
        ]
    )


def ucr_split() -> Iterator[Row]:
    return beside_the_paper(
        [("Hybrid-EDL", study("ecg-ucr"), ""), ("Logistic regression", study("ecg-ucr-logistic"), "")]
    )


def gain(rows: pd.DataFrame, over: pd.DataFrame) -> str:
    """The paired difference in UAR, on the seeds that both have."""
    gap = paired(by_seed(rows, "uar").to_dict(), by_seed(over, "uar").to_dict())
    return shown(gap.estimate, "+") if gap else ""


def few_labels() -> Iterator[Row]:
    yield "Data", "Labels", "UAR", "Mean of sites", "ECE", "Linear: UAR", "Linear: mean of sites", "Gain"
    for title, name in [("cells", "cells-160"), *((title, f"{n}-preset") for n, title in TITLES.items())]:
        rows, linear = study(name), study(name.replace("-preset", "") + "-linear")
        scores = *pooled_and_sites(rows), *cells(rows, ["ece"]), *pooled_and_sites(linear)
        yield title, f"{rows.labels.mean():.0f}", *scores, gain(rows, linear)


def labels_needed(curve: pd.DataFrame, score: float) -> str:
    """Where the mean curve first reaches a score, by a straight line between its cycles."""
    for before, after in itertools.pairwise(curve.itertuples()):
        if before.value < score <= after.value:
            labels = np.interp(score, [before.value, after.value], [before.labels, after.labels])
            return f"about {round(labels, -1):,.0f}"
    first, last = curve.iloc[0], curve.iloc[-1]
    return f"at most {first.labels:,.0f}" if score <= first.value else f"over {last.labels:,.0f}"


def softmax() -> Iterator[Row]:
    yield "Data", "`few-labels`", "Softmax, by its number of labels", "Labels for the same UAR"
    for name in "cells", "lesions", "ecg5000":
        ours, rows = study(f"{name}-preset"), study(f"{name}-softmax", metric="uar", site="")
        score, curve = by_seed(ours, "uar").mean(), rows.groupby("cycle")[["labels", "value"]].mean()
        points = ", ".join(f"{at.value:.3f} ({at.labels:,.0f})" for at in curve.itertuples())
        yield TITLES[name], f"{score:.3f} ({ours.labels.mean():.0f})", points, labels_needed(curve, score)


def core() -> Iterator[Row]:
    yield "Recipe", "UAR, cells", "Mean of sites", "UAR, lesions", "Mean of sites"
    for title, name, strategy in (
        ("Random labels", "equal", "random"),
        ("+ `recommended`", "equal", "recommended"),
        ("+ adaptive allocation", "plain", "recommended"),
    ):
        sets = [study(f"{data}-{name}", strategy=strategy) for data in FEW]
        yield title, *(cell for rows in sets for cell in pooled_and_sites(rows))


def trained_head() -> Iterator[Row]:
    yield "`few-labels-feal`", "UAR", "Mean of sites", "ECE", "Less the preset's"
    without, preset = (study("cells-feal", self_training=value) for value in ("false", "auto"))
    for title, rows in (
        ("The preset", preset),
        ("Without self-training", without),
        ("With `privacy.secure = true`, 10 seeds", study("cells-secure")),
    ):
        yield (
            title,
            *pooled_and_sites(rows),
            *cells(rows, ["ece"]),
            "" if rows is preset else gain(rows, preset),
        )


def upright() -> Iterator[Row]:
    yield "Data", "`none`", "`auto`"
    for title, name in ("digits", "views-digits"), ("cifar10_ood", "views-cifar"):
        yield title, *(cells(study(name, views=views), ["uar"])[0] for views in ("none", "auto"))


def curves(name: str, strategies: Sequence[str], **titles: str) -> Iterator[Row]:
    """`titles` names the metrics."""
    yield "Labels", *(f"{title}, {strategy}" for title in titles.values() for strategy in strategies)
    for _, rows in study(name).groupby("cycle"):
        columns = [against(rows, metric=metric) for metric in titles]
        yield f"{rows.labels.mean():.0f}", *(own[strategy] for own in columns for strategy in strategies)


def breaths() -> Iterator[Row]:
    rows = study("breaths")
    titles = {"auroc": "AUROC", "auroc_crackle": "Crackles", "auroc_wheeze": "Wheezes", "uar": "UAR"}
    columns = {title: against(rows, metric=metric) for metric, title in titles.items()}
    return side_by_side("Strategy", columns, ["random", "feal", "recommended"])


def open_set() -> Iterator[Row]:
    rows = study("open-set")
    last = rows[rows.cycle == rows.cycle.max()]
    titles = {"uar": "UAR", "query_precision": "Query precision", "auroc_unknown": "AUROC of photographs"}
    columns = {title: against(last, metric=metric) for metric, title in titles.items()}
    return side_by_side("Strategy", columns, ["random", "entropy", "feal", "recommended"])


def held_out() -> Iterator[Row]:
    yield "Data", "random", "recommended", "recommended without ω"
    for title, name in ("heart_disease", "heart-recipe"), ("breastmnist", "breast-recipe"):
        scores, plain = against(study(name)), study(name, False, strategy="recommended")
        yield title, scores["random"], scores["recommended"], *cells(plain, ["uar"])


def features() -> Iterator[Row]:
    yield "Features", "UAR, cells", "ECE", "UAR, lesions", "ECE"
    for title, name in (
        ("ResNet-18's last layer alone", "last-layer"),
        ("ResNet-18, with its stages", "plain"),
        ("ResNet-50", "resnet50"),
        ("DINOv2-small at 98 pixels", "dinov2"),
    ):
        sets = [study(f"{data}-{name}").query("seed < 8") for data in FEW]
        yield title, *(cell for rows in sets for cell in cells(rows, ("uar", "ece")))


TABLES: dict[str, Callable[[], Iterator[Row]]] = {
    "strategies": strategies,
    "omega": omega,
    "defaults": defaults,
    "rivals": rivals,
    "ucr-split": ucr_split,
    "published": published,
    "rounds": rounds,
    "joining": joining,
    "few-labels": few_labels,
    "softmax": softmax,
    "trained-head": trained_head,
    "core": core,
    "upright": upright,
    "masks": lambda: curves("masks", ["random", "class-coverage"], dice="Dice"),
    "hippocampus": lambda: curves("hippocampus", ["random", "feal"], dice="Dice", hd95mm="HD95 in mm"),
    "two-digits": lambda: curves("two-digits", ["random", "feal"], auroc="AUROC"),
    "breaths": breaths,
    "open-set": open_set,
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
