"""The benchmarks behind docs/results.md.

    python experiments/studies.py DATA [NAME]... [--workers N]

DATA is the folder that holds the data sets under the names used below; two_digits.py and open_set.py make two
of them. Each study runs in runs/studies/NAME, where it can be resumed, and its scores are saved as
experiments/results/NAME.csv.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
ALL = (
    "random,entropy,margin,least-confidence,bald,coreset,badge,typiclust,tod,gradnorm,"
    "feal,logo,kafal,ifal,fairfal,uherding,dropquery,bait,recommended"
)
ECG = (
    "ecg5000_hybrid_edl.toml --data DATA/ucr/ECG5000 --strategies random --set data.ood.near=DATA/ucr/ECG200 "
    "--set data.ood.far=DATA/ucr/NonInvasiveFetalECGThorax1"
)
SOFTMAX = (
    f"{ECG} --seeds 10 --set model.head=softmax --set calibration.enabled=false --set train.stop_on=accuracy "
    "--set train.regulariser= --set calibration.min_labels="
)
PAPER_OMEGA = "--set calibration.min_labels=1 --set calibration.finish=0"
COMPARED = {
    "ecg5000": "strategies_ecg5000.toml --data DATA/ucr/ECG5000",
    "heart": "strategies_heart.toml --data DATA/heart_disease",
    "picai": "strategies_picai.toml --data DATA/picai_marksheet",
    "wbc": "strategies_wbc.toml --data DATA/wbc_4sources",
}
FEW = {
    "cells": "--data DATA/wbc_4sources --set query.budget=15",
    "lesions": "--data DATA/fed_isic_ham --set data.split=none --set query.budget=50",
}
ROWS = {
    "ecg5000": "--data DATA/ucr/ECG5000 --set data.split=none --set data.sites=4 --set data.partition=iid",
    "heart": "--data DATA/heart_disease --set query.budget=10",
    "picai": "--data DATA/picai_marksheet --set data.label=case_csPCa --set query.budget=15 "
    """--set 'data.features=["patient_age", "psa", "psad", "prostate_volume"]'""",
}
PRESET = "few-labels --strategies recommended --seeds 20"
LINEAR = "--set model.self_training=false --set model.random_features=0 --set model.ridge=samples"
UPRIGHT = "few-labels --strategies recommended --seeds 10 --vary model.views=none,auto"
MASKS = "few-masks --data DATA/fed_polyp --strategies random,class-coverage --seeds 3"
SHARING = "--strategies recommended --vary train.sharing=federated,local,central"

STUDIES = {
    "wbc-uncalibrated": f"{COMPARED['wbc']} --strategies random --seeds 20 --set calibration.enabled=false",
    "wbc-hold-out": f"{COMPARED['wbc']} --strategies random --seeds 20 --set calibration.finish=0",
    "digits": "--strategies feal,random --seeds 10",
    "wbc-cnn": "--data DATA/wbc_4sources --set data.image_size=32 --set query.budget=25 --set query.cycles=4 "
    "--set train.augment=flips --strategies feal --seeds 3",
    "polyp": "fed_polyp_small.toml --data DATA/fed_polyp --strategies feal,entropy,random --seeds 3",
    "ecg": f"{ECG} --seeds 20",
    "ecg-ucr": f"{ECG} --seeds 10 --set data.split=auto --set data.test_split=train --set data.test=",
    "ecg-plain": f"{ECG} --seeds 10 --set train.oversample=false --set train.epoch_cap= {PAPER_OMEGA} "
    "--set calibration.rule=paper",
    "ecg-omega": f"{ECG} --seeds 10 {PAPER_OMEGA} --vary calibration.rule=paper,rescale",
    "ecg-federated": f"{ECG} --seeds 10 --set data.sites=4 --set data.partition=dirichlet",
    "ecg-focal": f"{SOFTMAX} --set train.loss=focal --set train.oversample=false --set train.augment=false "
    "--set train.epoch_cap= --set train.noise=",
    "ecg-rivals": f"{SOFTMAX} --vary model.baseline=none,mahalanobis,early-exit,bagging,ensemble",
    "ecg-dropout": f"{SOFTMAX} --set model.baseline=mc-dropout --set model.dropout=0.5",
    "skin": "ham10000_small.toml --data DATA/fed_isic_ham --set data.ood.far=DATA/cifar10_ood "
    "--strategies random --seeds 3",
    "audio": "icbhi_small.toml --data DATA/icbhi --strategies random --seeds 3",
    "heart-recipe": "few_labels.toml --data DATA/heart_disease --set query.budget=10 "
    "--strategies recommended,random --seeds 8",
    "breast-recipe": "few_labels.toml --data DATA/breastmnist.npz --set query.budget=10 "
    "--strategies recommended,random --seeds 8",
    "views-digits": UPRIGHT,
    "views-cifar": f"{UPRIGHT} --data DATA/cifar10_ood --set data.split=none",
    "masks": MASKS,
    "hippocampus": "hippocampus.toml --data DATA/hippocampus --strategies feal,random --seeds 5",
    "two-digits": "--data DATA/two_digits.npz --set query.budget=30 --strategies feal,random --seeds 5",
    "breaths": "few-labels --data DATA/icbhi --set data.task=multilabel --set data.site=none "
    "--set data.clip_seconds=4 --strategies feal,recommended,random --seeds 10",
    "heart-sharing": f"few-labels --data DATA/heart_disease --set query.budget=10 --seeds 20 {SHARING}",
    "rounds": "rounds_or_blocks.toml --data DATA/wbc_4sources --control block-random --seeds 10",
    "open-set": "open_set.toml --data DATA/cells_and_photographs "
    "--strategies feal,entropy,random,recommended --seeds 20",
}
FEATURES = {
    "last-layer": "--set model.stages=false",
    "resnet50": "--set model.backbone=timm:resnet50.a1_in1k",
    "dinov2": "--set model.backbone=dinov2-small --set data.image_size=98",
}
STUDIES |= {f"strategies-{name}": f"{own} --strategies {ALL} --seeds 20" for name, own in COMPARED.items()}
STUDIES |= {f"{name}-preset": f"{PRESET} {data}" for name, data in (FEW | ROWS).items()}
STUDIES |= {f"{name}-linear": f"{PRESET} {data} {LINEAR}" for name, data in (FEW | ROWS).items()}
for name, few in FEW.items():
    plain = f"few_labels.toml {few} --seeds 10"
    STUDIES |= {
        f"{name}-equal": f"{plain} --set query.allocation=equal --strategies random,recommended",
        f"{name}-plain": f"{plain} --strategies recommended",
        f"{name}-published": f"feal_published.toml {few} --seeds 10 --control softmax-random",
    }
    STUDIES |= {
        f"{name}-{key}": f"{plain} {own} --strategies recommended --seeds 8" for key, own in FEATURES.items()
    }
STUDIES["cells-published"] += " --seeds 20"

CELLS, BASELINE = FEW["cells"], "--strategies random --seeds 20"
STUDIES |= {
    "cells-160": f"{PRESET} {CELLS} --set query.budget=10",
    "cells-sharing": f"few-labels {CELLS} --seeds 10 {SHARING}",
    "cells-feal": f"few-labels-feal {CELLS} --seeds 20 --strategies feal "
    "--vary model.self_training=false,auto",
    "cells-secure": f"few-labels-feal {CELLS} --seeds 10 --strategies feal --set privacy.secure=true",
    # The softmax's rate is the best of four or five on seeds from 100, as is its decay or its noise of two.
    "cells-softmax": f"softmax_random.toml --data DATA/wbc_4sources {BASELINE} "
    "--set train.learning_rate=0.01 --set query.budget=14.3% --set query.cycles=7",
    "lesions-softmax": f"softmax_random.toml --data DATA/fed_isic_ham --set data.split=none {BASELINE} "
    "--set train.learning_rate=0.001 --set train.weight_decay=0.05 --set query.initial=10.7% "
    "--set query.budget=16% --set query.cycles=3",
    "ecg5000-softmax": f"{COMPARED['ecg5000']} {BASELINE} --set model.head=softmax "
    "--set calibration.enabled=false --set train.learning_rate=0.001 --set query.initial=80 "
    "--set query.budget=160 --set query.cycles=3",
}

CURVES = {"hippocampus": ["dice", "hd95mm"], "two-digits": ["auroc"], "open-set": ["query_precision"]}
"""The metrics that are kept of every cycle."""
CURVES |= {name: ["uar"] for name in STUDIES if name.endswith("-softmax")}


def arguments(name: str, data: Path) -> list[str]:
    words = [word.replace("DATA", str(data)) for word in shlex.split(STUDIES[name])]
    return [str(HERE / word) if word.endswith(".toml") else word for word in words]


def run(name: str, data: Path, extra: list[str]) -> None:
    out = Path("runs/studies") / name
    command = [sys.executable, "-m", "feal", "benchmark", *arguments(name, data), "--out", str(out), *extra]
    subprocess.run(command, check=True)
    rows = pd.read_csv(out / "metrics.csv", keep_default_na=False)
    rows = rows[~rows.metric.str.match("recall_|specificity_")]
    last = rows.cycle == rows.groupby("strategy").cycle.transform("max")
    kept = rows[
        (last & ((rows.site == "") | (rows.metric == "uar"))) | rows.metric.isin(CURVES.get(name, ["dice"]))
    ]
    (HERE / "results").mkdir(exist_ok=True)
    kept.to_csv(HERE / "results" / f"{name}.csv", index=False, float_format="%.5f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(STUDIES))
    options, others = parser.parse_known_args()
    for chosen in options.names or STUDIES:
        run(chosen, options.data, others)
