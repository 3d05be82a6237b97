"""Each key of the settings' schema is refused, changes what a run computes, or can mislead nobody."""

from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import feal
from feal import Experiment, engines
from feal.assembly import idle
from feal.engines.checks import ready_sites
from feal.progress import silent
from feal.storage.folders import RunFolder

KEYS = list(Experiment().settings())

HARMLESS = {
    "engine": "Every engine gives the same result.",
    "device": "It says where the work is done.",
    "threads": "It says how the work is done.",
    "faults.retries": "It acts when a site fails.",
    "faults.timeout": "It acts when a site hangs, and a run may go on under another engine.",
    "faults.quorum": "It acts when a site is absent.",
    "faults.checkpoint_seconds": "It acts when a run is killed.",
    "privacy.secure": "It says what the server sees, which tests/federation checks.",
    "data.validation": "It says what becomes of a val split if there is one, and needs the data's own split.",
    "data.fit": "It acts where a picture has other proportions than the model's grid.",
    "data.mask_grid": "It acts where the model's grid is not the masks' own.",
    "data.source": "It is the data.",
    "data.infer": "Off, it says what is so wherever the data implies nothing.",
    "data.duplicates": "It says what becomes of identical samples, which the data may gain later.",
    "data.decimal": "It settles numbers that do not show their mark, and is refused where there is no table.",
    "data.blank": "It says what empty cells mean if there are any, and is refused under the other tasks.",
    "data.ignore": "A column that is not read is left out, as it says.",
    "model.frozen": "It is idle under the analytic head alone, which never trains a backbone, as it says.",
    "model.pretrained": "Off, it says what is so of every backbone without published weights.",
}


def y_is_zero(y_true, y_pred):
    return float(np.mean(y_pred == 0))


OTHER = {
    "seed": 1,
    "precision": "bfloat16",
    "metrics": [y_is_zero],
    "data.label": "other_label",
    "data.site": "other_site",
    "data.split": "other_split",
    "data.test_split": "train",
    "data.group": "pair",
    "data.group_scope": "site",
    "data.id": "other_id",
    "data.path": "other_path",
    "data.mask": "other_mask",
    "data.task": "segmentation",
    "data.unit": "volume",
    "data.classes": ["c2", "c1", "c0"],
    "data.mask_values": [255, 0],
    "data.ignore_value": 0,
    "data.features": ["x", "z"],
    "data.categorical": ["code"],
    "data.missing": [2],
    "data.modality": "signal",
    "data.image_size": 12,
    "data.volume_size": [4, 8, 8],
    "data.spacing": "none",
    "data.intensity_rule": "mri",
    "data.bit_depth": 12,
    "data.intensity": [10, 90],
    "data.empty_slices": False,
    "data.sample_rate": 2000,
    "data.clip_seconds": 1,
    "data.mels": 16,
    "data.test": 0.5,
    "data.test_set": "shared",
    "data.unknown": ["c2"],
    "data.sites": 3,
    "data.only_sites": ["s0"],
    "data.hold_out": "s0",
    "data.partition": "dirichlet",
    "data.concentration": 50,
    "data.imbalance": 20,
    "data.thinning": "shares",
    "data.intensity_from": "all",
    "data.ood": {"far": "far.csv"},
    "model.backbone": "cnn",
    "model.width": 6,
    "model.patch": [4, 4, 4],
    "model.dropout": 0.5,
    "model.stages": False,
    "model.views": "all",
    "model.personalise": True,
    "model.head": "softmax",
    "model.head_options": {"prior": 0.5},
    "model.ridge": "samples",
    "model.self_training": True,
    "model.random_features": 32,
    "model.evidence": "softplus",
    "model.latent": 3,
    "model.flows": 2,
    "model.rescale_density": True,
    "model.baseline": "ensemble",
    "model.members": 2,
    "train.rounds": 3,
    "train.epochs": 2,
    "train.batch_size": 3,
    "train.volume_batch_size": 3,
    "train.optimiser": "sgd",
    "train.optimiser_options": {"eps": 0.1},
    "train.keep_optimiser": False,
    "train.milestones": [0.1],
    "train.loss_options": {"kl": 50},
    "train.learning_rate": 0.02,
    "train.schedule": "constant",
    "train.weight_decay": 0.5,
    "train.regulariser": 0.5,
    "train.oversample": False,
    "train.epoch_cap": 1,
    "train.augment": ["noise"],
    "train.noise": 0.5,
    "train.loss": "kafal",
    "train.stop_on": "loss",
    "train.patience": 1,
    "train.aggregation": "median",
    "train.aggregation_options": {"mu": 1},
    "train.participation": 0.5,
    "train.restart": False,
    "train.sharing": "local",
    "query.strategy": "coreset",
    "query.cycles": 2,
    "query.budget": 7,
    "query.initial": 9,
    "query.limit": 17,
    "query.first": "coverage",
    "query.allocation": "proportional",
    "query.floor": 3,
    "query.cap": 2,
    "query.oracle": "human",
    "query.audit": 2,
    "query.suggest": True,
    "query.noise": 0.4,
    "query.pixels": "top",
    "query.options": {"model": "local"},
    "calibration.enabled": False,
    "calibration.validation": 0.5,
    "calibration.finish": 1,
    "calibration.rule": "paper",
    "calibration.min_labels": 1000,
    "calibration.min_gain": 0.99,
    "calibration.sampling": False,
    "calibration.coverage": 0.5,
    "calibration.abstain": 0.3,
    "calibration.uncertainty": "probability",
    "calibration.positive": "familiar",
}
"""For each key, a value that is neither its default nor that of the run that it is tried on."""

AFTER_A_QUERY = {
    f"query.{name}" for name in ["strategy", "budget", "limit", "allocation", "pixels", "options"]
}
AFTER_A_QUERY |= {"train.restart", "calibration.sampling", "calibration.rule"}
ABOUT_OMEGA = {f"calibration.{name}" for name in ["rule", "min_labels", "min_gain", "sampling"]}
"""These act through ω, which moves only where a class is left rare."""
HEADS = ["edl", "postnet", "softmax", "analytic"]
TARGETS = {"classification": HEADS, "multilabel": HEADS, "segmentation": ["edl", "softmax"]}


def test_each_key_is_tried_or_has_its_reason_and_each_rule_names_a_key():
    assert sorted([*OTHER, *HARMLESS]) == sorted(KEYS)
    assert {key for rule in idle.RULES for key in rule.each_key()} <= set(KEYS)


def write_data(task):
    """Sites of unequal size and overlapping classes of unequal size, with a second column for each role."""
    if task == "segmentation":
        file = made_up.pictures(Path(), count=96, size=8, masks=True)
    elif task == "multilabel":
        file, _ = made_up.findings(Path(), rows=240)
    else:
        file = made_up.table(Path(), rows=240, apart=1.0)
    rows = pd.read_csv(file)
    place, rng = np.arange(len(rows)), np.random.default_rng(0)
    rows["site"] = np.array(["s0", "s1", "s1", "s2", "s2", "s2"])[place % 6]
    if task == "segmentation":
        rows.loc[place % 4 > 0, "mask"] = "empty.png"
        Image.new("L", (8, 8)).save("empty.png")
        rows = rows.assign(other_path=np.roll(rows.path, 1), other_mask=np.roll(rows["mask"], 1))
    else:
        rows = rows.assign(code=rng.integers(4, size=len(rows)), x=rows.x + 3 * rng.normal(size=len(rows)))
        rows = rows.assign(other_label=rng.permutation(rows.label))
        rows.loc[place % 7 == 0, "label"] = rows.other_label
    rows = rows.assign(other_site=rng.permutation(rows.site), other_split=rng.permutation(rows.split))
    rows.assign(pair=[f"g{n // 12}-{n % 6}" for n in place], other_id=[f"o{n}" for n in place]).to_csv(
        file, index=False
    )
    rows.head(30).to_csv("far.csv", index=False)
    return file, [name for name in (*rows, "pair", "other_id") if name.startswith(("other_", "pair"))]


def computed(settings, out):
    engines.execute(Experiment.load(None, settings), Path(out).absolute(), silent)
    folder = RunFolder(Path(out))
    header, weights = folder.model()
    return (
        header.model_dump_json(exclude={"experiment", "origin"}),
        [array.tobytes() for array in weights.values()],
        [cycle.model_dump_json(include={"scores", "omega"}) for cycle in folder.cycles()],
        [file.read_text() for file in sorted(folder.path.glob("sites/*/labels.csv"))],
        [file.name for file in sorted(folder.path.glob("sites/*/state/personal-*"))],
    )


def read(settings, out):
    """What the sites are given, which no head has a say in, so that one head stands for all."""
    sites = ready_sites(Experiment.load(None, settings), Path(out).absolute(), silent)
    return [(name, s.data.fingerprint, s.data.summary(), s.experiment.data.ood) for name, s in sites.items()]


def silently_ignored(task, head, keys):
    file, spare = write_data(task)
    base = {"data.source": file, "data.ignore": spare, "model.head": head, "device": "cpu"}
    base |= {"query.strategy": "entropy", "query.cycles": 1, "query.initial": 16, "query.budget": 4}
    if head != "analytic":
        base |= {"train.rounds": 2, "model.width": 4, "calibration.validation": 0.4}
        base |= {"train.learning_rate": 0.1}
    plain = {}

    def acts(key, seed):
        outcome = read if key.startswith("data.") else computed
        start = base | needs(key, head) | {"seed": seed}
        try:
            changed = outcome(start | {key: OTHER[key]}, f"{key}-{seed}")
        except feal.WaitingForLabels:
            return key == "query.oracle"
        except feal.InputError:
            return not Path(f"{key}-{seed}", "run.json").exists()
        if (kind := repr((outcome, start))) not in plain:
            plain[kind] = outcome(start, f"plain-{len(plain)}")
        return changed != plain[kind]

    # On so few samples, a setting may make no difference by chance.
    tried = (key for key in keys if OTHER[key] not in (head, task))
    return " ".join(key for key in tried if not any(acts(key, seed) for seed in range(2, 8)))


def needs(key, head):
    """What gives a key the chance to act."""
    settings = {"query.cycles": 2} if key in AFTER_A_QUERY else {}
    if key == "model.ridge":
        settings |= {"model.personalise": True, "data.group": "pair"}
    if key in ABOUT_OMEGA:
        settings |= {"train.oversample": False, "query.initial": "60%"}
        reads_evidence = key == "calibration.rule" and head != "softmax"
        settings |= {"query.strategy": "feal" if reads_evidence else "margin", "query.budget": 8}
        settings |= {} if head == "analytic" else {"train.epochs": 6, "calibration.finish": 0}
    return settings


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr("feal.models.runtime.has_bfloat16", lambda device: True)


def test_the_analytic_head_ignores_no_setting_of_training_in_silence():
    assert not silently_ignored("classification", "analytic", [k for k in OTHER if k.startswith("train.")])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "head"),
    [
        pytest.param(
            task, head, marks=[] if task == "classification" or head == "edl" else pytest.mark.exhaustive
        )
        for task, heads in TARGETS.items()
        for head in heads
    ],
)
def test_no_setting_is_ignored_in_silence(task, head):
    keys = [key for key in OTHER if head == "softmax" or not key.startswith("data.")]
    assert not silently_ignored(task, head, keys)
