"""The same command on the same folder, with more cycles, another budget, or more data."""

import made_up
import pandas as pd
import pytest
from faults import study

import feal
from feal.site import erasure
from feal.storage.folders import RunFolder

pytestmark = pytest.mark.slow

WAYS = [
    {},
    {"train.restart": False, "train.aggregation": "fedadam", "query.strategy": "tod"},
    {
        "model.head": "analytic",
        "model.personalise": True,
        "query.allocation": "adaptive",
        "query.strategy": "bait",
    },
    {"model.head": "postnet", "model.personalise": True},
    {"train.sharing": "local"},
]


class Growing:
    def __init__(self, folder, rows, settings=()):
        self.file, self.out, self.rows, self.settings = (
            folder / "data.csv",
            folder / "run",
            rows,
            dict(settings),
        )

    def run(self, cycles, out=None, **more):
        study.write(self.file, self.rows)
        self.settings |= {key.replace("_", ".", 1): value for key, value in more.items()}
        return study.run(
            study.experiment(self.file, self.settings | {"query.cycles": cycles}), out or self.out
        )

    def labels(self, site="a"):
        return study.read(self.out / "sites" / site / "labels.csv")

    def changes(self):
        return [(change.cycle, change.kind) for change in RunFolder(self.out).run().changes]


@pytest.mark.parametrize("settings", study.quick_first(WAYS), ids=str)
def test_three_cycles_extended_to_four_are_a_run_of_four(tmp_path, settings):
    case = Growing(tmp_path, study.rows(), settings)
    case.run(3)
    assert case.run(4) == case.run(4, tmp_path / "whole")
    assert case.changes() == [(4, "cycles")]
    with pytest.raises(feal.InputError, match="has finished 4"):
        case.run(2)


@pytest.mark.parametrize("dropped", [(), ("id",), ("id", "site", "split")], ids=str)
def test_sorted_rows_and_a_further_column_change_nothing(tmp_path, dropped):
    rows = [row | {"ward": ["north", "south"][i % 2]} for i, row in enumerate(study.rows())]
    case = Growing(
        tmp_path, [{k: v for k, v in row.items() if k not in dropped} for row in rows], {"data.imbalance": 2}
    )
    whole = case.run(3, tmp_path / "whole")
    case.run(2)
    case.rows = [
        row | {"weight": i % 7} for i, row in enumerate(sorted(case.rows, key=lambda row: row["x1"]))
    ]
    assert case.run(3) == whole
    for file in case.out.glob("sites/*/predictions.csv") if dropped else ():
        assert all(case.rows[int(line["row"]) - 1]["label"] == line["label"] for line in study.read(file))
    assert case.changes() == [(3, "cycles")]


@pytest.mark.parametrize("settings", study.quick_first(WAYS), ids=str)
def test_new_samples_a_class_and_a_site_join_and_no_label_is_lost(tmp_path, settings):
    rows = study.rows("abc")
    first = [row for row in rows if row["site"] != "c" and row["label"] != "keratosis"]
    case = Growing(tmp_path, first, settings)
    case.run(2)
    before, scores = case.labels(), RunFolder(case.out).cycles()[1].scores
    case.rows = rows
    case.run(3, query_budget=20)
    assert case.changes() == [
        (3, kind) for kind in ("budget", "cycles", "class", "samples", "samples", "site")
    ]
    assert [(r["id"], r["label"]) for r in case.labels()[:10]] == [(r["id"], r["label"]) for r in before]
    truth = {row["id"]: row["label"] for row in rows}
    assert all(truth[row["id"]] == row["label"] for site in "abc" for row in case.labels(site))
    cycles = RunFolder(case.out).cycles()
    assert cycles[1].scores == scores
    assert min(cycles[2].fitted_counts()) > 5
    assert {"c", "recall_keratosis"} <= {name for s in cycles[2].scores for name in (s.site, s.metric)}
    assert feal.load(case.out, site="a").classes == ["melanoma", "naevus", "keratosis"]
    assert pd.read_csv(case.out / "sites/a/predictions.csv").groupby(
        "cycle"
    ).probability_keratosis.count().tolist() == [0, 0, 9]
    feal.engines.conclude(case.out)
    assert "From cycle 3: The class &#39;keratosis&#39; is new." in (case.out / "report.html").read_text()

    labels = case.labels("c")
    RunFolder(case.out).model_file.unlink()
    case.run(3)
    assert case.labels("c") == labels


def test_a_new_sample_of_a_tested_patient_is_never_trained_on(tmp_path):
    rows = [
        {k: v for k, v in row.items() if k not in ("split", "site")} | {"patient": i % 33}
        for i, row in enumerate(study.rows())
    ]
    case = Growing(tmp_path, rows[:33], {"data.sites": 2})
    case.run(1)
    case.rows = rows
    case.run(2, query_budget=100)
    patient = {row["id"]: row["patient"] for row in rows}
    parts = [
        [
            patient[row["id"]]
            for row in study.read(case.out / f"sites/site-{n}/{name}.csv")
            if row["cycle"] == "2" or name == "labels"
        ]
        for n in (1, 2)
        for name in ("labels", "predictions")
    ]
    assert sum(map(len, parts)) == 66
    assert sum(len(set(part)) for part in parts) == 33


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"x0": 9}, "changed"),
        (None, "withdrawn"),
        ({"label": "keratosis"}, "relabelled"),
        ({"split": "test"}, "in another split"),
    ],
)
def test_a_sample_that_is_not_as_it_was_is_named_and_can_be_erased(tmp_path, change, said):
    case = Growing(tmp_path, study.rows())
    case.run(2)
    before = case.labels()
    sample = next(row["id"] for row in before if row["label"] != "keratosis")
    case.rows = [
        row | change if row["id"] == sample else row for row in case.rows if change or row["id"] != sample
    ]
    kept = study.contents(case.out)
    with pytest.raises(feal.InputError, match=f"site 'a' \\({said}: '{sample}'\\)"):
        case.run(3)
    assert study.contents(case.out) == kept

    erasure.erase(case.out, sample, None)
    assert case.labels() == [row for row in before if row["id"] != sample]
    case.run(3)
    assert len(case.labels()) == 14


def test_an_erased_sample_leaves_no_trace_and_stays_out(tmp_path):
    rows = [row | {"id": f"patient-{row['id']}"} for row in study.rows("a", pool=12)]
    case = Growing(
        tmp_path, [r | {"label": ""} if r["split"] == "train" else r for r in rows], {"query.oracle": "human"}
    )
    truth, queue = {row["id"]: row["label"] for row in rows}, case.out / "sites/a/queue"

    def answered(cycle):
        with pytest.raises(feal.WaitingForLabels, match=f"Cycle {cycle}"):
            case.run(3)
        asked = [row | {"label": truth[row["id"]]} for row in study.read(queue / f"cycle-{cycle}.csv")]
        study.write(queue / f"cycle-{cycle}.csv", asked)
        return asked

    answered(1)
    erased = answered(2)[0]
    study.write(copy := queue / "mine.csv", [erased])
    last = answered(3)
    assert erasure.erase(case.out, erased["id"], "a") == [copy]
    assert [
        file for file, content in study.contents(case.out).items() if erased["id"].encode() in content
    ] == [copy]
    case.run(3)
    assert (len(last), len(case.labels())) == (2, 11)


def test_new_images_and_a_new_mask_value_join(tmp_path):
    rows = pd.read_csv(source := made_up.pictures(tmp_path, masks=True))
    rows[8:].to_csv(source, index=False)
    settings = {"query.budget": 4, "data.classes": ["background", "square"]}
    made_up.run(source, tmp_path / "run", settings)
    rows.to_csv(source, index=False)
    run = made_up.run(
        source,
        tmp_path / "run",
        settings
        | {
            "query.cycles": 3,
            "data.classes": ["background", "square", "dot"],
            "data.mask_values": [0, 255, 128],
        },
    )
    assert [site.pool for site in run.run().sites.values()] == [18, 18]
    assert len(run.cycles()[-1].fitted_counts()) == 3
    assert "Pooled Dice" in feal.engines.conclude(run.path)


def test_a_class_cannot_be_taken_away(tmp_path):
    case = Growing(tmp_path, study.rows(), {"data.classes": [*study.CLASSES, "other"]})
    case.run(1)
    with pytest.raises(feal.InputError, match="no longer has 'other'"):
        case.run(2, data_classes=study.CLASSES)
