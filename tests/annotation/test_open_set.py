"""In an open set, a sample of an unknown class costs a label and teaches nothing."""

import numpy as np
import pytest
from faults import study

from feal.annotation.labelling import Labelling
from feal.errors import InputError
from feal.storage.folders import RunFolder

OPEN = {"data.unknown": ["ship"], "query.budget": 8}


def with_ships(sites="ab", shift=0):
    """A third of each pool is of no class."""
    rows = study.rows(sites, pool=36)
    return [
        row | {"label": "ship", "x3": row["x3"] + shift}
        if row["split"] == "train" and i // 3 % 3 == 0
        else row
        for i, row in enumerate(rows)
    ]


def answers(out):
    return [
        row | {"site": f.parent.name} for f in sorted(out.glob("sites/*/labels.csv")) for row in study.read(f)
    ]


def precision(cycle, site=""):
    return {score.value for score in cycle.scores if (score.site, score.metric) == (site, "query_precision")}


@pytest.mark.parametrize(
    "settings",
    study.quick_first(
        [
            {"query.audit": 6, "query.noise": 0.4},
            {"model.head": "analytic", "query.strategy": "recommended"},
            {"model.head": "postnet", "query.strategy": "fairfal"},
            {"model.head": "softmax", "query.strategy": "alfa-mix", "query.allocation": "adaptive"},
            {"train.sharing": "local", "query.strategy": "coreset"},
        ],
        count=2,
    ),
    ids=str,
)
def test_unknown_samples_are_paid_for_and_left_out_of_every_count(tmp_path, settings):
    rows, out = with_ships(), tmp_path / "run"
    study.run(study.experiment(study.write(tmp_path / "data.csv", rows), OPEN | settings), out)
    ships, given, last = (
        {r["id"] for r in rows if r["label"] == "ship"},
        answers(out),
        RunFolder(out).cycle(2),
    )
    assert last.labels == len(given) == len({row["id"] for row in given})
    assert len(given) == 32 + 2 * settings.get("query.audit", 0)
    for row in given:
        assert (row["id"] in ships) == (row["label"] == "unknown") == (row["role"] == "unused")
    roles = [row["role"] for row in given]
    known = roles.count("train") + roles.count("validation")
    assert sum(last.training_counts()) + sum(last.validation_counts()) == known
    assert last.tested == 18 + roles.count("audit")
    # An audit is asked for first.
    queried = {s: [r for r in given if r["site"] == s][settings.get("query.audit", 0) :] for s in "ab"}
    assert 0 < known < 32
    assert precision(last) == {known / 32}
    assert precision(last, "a") == {np.mean([row["id"] not in ships for row in queried["a"]])}


@pytest.mark.parametrize("head", study.quick_first(["edl", "postnet"]))
def test_nothing_is_learnt_from_an_unknown_sample(tmp_path, head):
    """The ships trade their rows among themselves, which leaves the columns' scaling as it is."""

    def weights(name, rows):
        settings = OPEN | {"model.head": head, "query.strategy": "random", "calibration.validation": 0.4}
        outcome = study.run(
            study.experiment(study.write(tmp_path / f"{name}.csv", rows), settings), tmp_path / name
        )
        assert any(row["label"] == "unknown" for row in answers(tmp_path / name))
        return outcome["omega.csv"], RunFolder(tmp_path / name).model()[1]

    def traded(rows, label):
        places = [i for i, row in enumerate(rows) if (row["label"], row["split"]) == (label, "train")]
        others = dict(zip(places, reversed(places), strict=True))
        return [
            row | {f"x{k}": rows[others.get(i, i)][f"x{k}"] for k in range(4)} for i, row in enumerate(rows)
        ]

    rows = with_ships("a")
    (omega, first), (same_omega, same) = weights("first", rows), weights("ships", traded(rows, "ship"))
    _, other = weights("naevi", traded(rows, "naevus"))
    assert omega == same_omega
    assert all(np.allclose(first[name], same[name], atol=1e-5) for name in first)
    assert not all(np.allclose(first[name], other[name], atol=1e-3) for name in first)


def test_a_strategy_sees_the_unknown_samples_apart_and_a_resumed_run_agrees(tmp_path):
    heard = []

    def listening(pool, budget, rng):
        heard.append((pool.labelled, set(pool.ids), set(pool.unknown.ids), pool.unknown.features()[:, 3]))
        return rng.permutation(len(pool))[:budget]

    source = study.write(tmp_path / "data.csv", with_ships("a", shift=50))
    settings = OPEN | {"query.cycles": 3, "model.frozen": True, "model.width": None}
    settings = {key: value for key, value in study.settings(source, settings).items() if value}
    experiment = study.feal.Experiment.load(None, settings | {"query.strategy": listening})
    whole = study.run(experiment, tmp_path / "whole")
    for cycle, (labelled, ids, unknown, x3) in enumerate(heard, 1):
        so_far = [row["label"] for row in answers(tmp_path / "whole")[: 8 * cycle]]
        assert (len(unknown), labelled) == (so_far.count("unknown"), len(so_far) - so_far.count("unknown"))
        assert not ids & unknown
        assert x3.min() > 1
    study.run(experiment, tmp_path / "parts", until=2)
    assert study.run(experiment, tmp_path / "parts") == whole


def test_people_answer_unknown_in_a_spreadsheet_or_on_the_page(clinic_with):
    clinic = clinic_with(with_ships("a"), OPEN | {"query.cycles": 3})
    assert clinic.run() == 3
    assert "Write `unknown`" in clinic.queue().with_name("README.txt").read_text()
    assert 'value="unknown"' in clinic.queue().with_name("label-studio.xml").read_text()
    on_page, by_name, by_word, mistyped, *rest = clinic.answers()
    work = Labelling(clinic.out / "sites/a")
    assert work.open_set
    work.answer(on_page["ticket"], "Ann", "unknown")
    typed = [
        by_name | {"label": "Ship"},
        by_word | {"label": " UNKNOWN"},
        *(r | {"label": "naevus"} for r in rest),
    ]
    study.write(clinic.queue(), [*typed, mistyped | {"label": "unknwon"}])
    assert clinic.run() == 2
    assert "Did you mean 'unknown'" in clinic.said
    study.write(clinic.queue(), [*typed, mistyped | {"label": "skip"}])
    assert clinic.run() == 3
    first = RunFolder(clinic.out).cycle(1)
    assert (first.labels, first.holdings["a"].labels, precision(first)) == (7, 4, {4 / 7})

    study.write(clinic.queue().with_name("corrections.csv"), [{"id": by_name["id"], "label": "melanoma"}])
    study.write(clinic.queue(2), [row | {"label": "unknown"} for row in clinic.answers(2)])
    assert clinic.run() == 3
    assert precision(RunFolder(clinic.out).cycle(2)) == {5 / 15}


def test_in_a_closed_set_unknown_is_no_answer_unless_it_is_a_class(clinic, tmp_path):
    first, *rest = clinic.answers()
    with pytest.raises(InputError, match="not a class"):
        Labelling(clinic.out / "sites/a").answer(first["ticket"], "Ann", "unknown")
    study.write(clinic.queue(), [first | {"label": "unknown"}, *rest])
    assert clinic.run() == 2

    source = study.write(tmp_path / "named.csv", study.rows("a", classes=["unknown", "b", "c"]))
    study.run(study.experiment(source, {"query.cycles": 1, "query.budget": 24}), tmp_path / "named")
    cycle = RunFolder(tmp_path / "named").cycle(1)
    assert (cycle.holdings["a"].labels, precision(cycle)) == (24, set())


def test_a_site_whose_answers_were_all_unknown_goes_on_choosing(tmp_path):
    rows = [r | {"label": "ship"} if (r["site"], r["split"]) == ("b", "train") else r for r in with_ships()]
    source = study.write(tmp_path / "data.csv", rows)
    study.run(study.experiment(source, OPEN), tmp_path / "run")
    held = RunFolder(tmp_path / "run").cycle(2).holdings["b"]
    assert (held.labels, held.unknown) == (0, 16)
    with pytest.raises(InputError, match=r"larger query\.initial"):
        study.run(study.experiment(source, OPEN | {"query.budget": {"a": 0, "b": 3}}), tmp_path / "none")
