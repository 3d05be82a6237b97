"""Under secure aggregation the server gets the federation's sums, and nothing of one centre."""

import itertools
import shutil
import zlib
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import pytest
from faults import crashes, study
from federation.centres import Centres
from scipy import stats

import feal
from feal import report
from feal.config.policy import Policy
from feal.errors import FealError, InputError
from feal.federation import messages, sealing
from feal.federation.federation import Absent
from feal.federation.messages import Failure, Greet, Greeted, Sealed, Share, Stale
from feal.site import Site, simulated_sites
from feal.site.site import rehearsing
from feal.storage.folders import RunFolder
from feal.training import rounds

SECURE = {"privacy.secure": True}
SMALL = {"query.budget": 8, "calibration.validation": 0.3}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return study.write(tmp_path_factory.mktemp("data") / "secret-name.csv", study.rows("abc"))


@pytest.fixture
def centres(source, tmp_path):
    return lambda changes=(), **more: Centres(
        study.experiment(source, SMALL | dict(changes)), tmp_path, **more
    )


@pytest.fixture(scope="module")
def undisturbed(source, tmp_path_factory):
    centres = Centres(study.experiment(source, SMALL), tmp_path_factory.mktemp("run"))
    centres.outcome = centres.run()
    return centres


def is_round(request, cycle=1, number=1):
    return (
        isinstance(request, Sealed)
        and request.kind == "TrainForSum"
        and (request.cycle, sealing.unseal(request, "a").round) == (cycle, number)
    )


def three_sites(manifest):
    rows = pd.read_csv(manifest)
    rows.assign(site=[f"s{i // 2 % 3}" for i in range(len(rows))]).to_csv(manifest, index=False)
    return manifest


SGD = {"train.optimiser": "sgd", "train.learning_rate": 0.05}
DATA = {
    "table": made_up.table,
    "labels": lambda folder: made_up.findings(folder)[0],
    "images": lambda folder: three_sites(made_up.pictures(folder, count=72)),
    "masks": lambda folder: three_sites(made_up.pictures(folder, count=72, masks=True)),
}
CASES = [
    ("table", {"query.strategy": "fairfal", "train.stop_on": "loss"}),
    ("table", {"model.head": "analytic", "model.personalise": True, "query.strategy": "random"}),
    ("table", SGD | {"train.aggregation": "scaffold", "train.restart": False}),
    ("table", {"query.allocation": "adaptive", "query.floor": 5, "train.aggregation": "fedavgm"}),
    ("table", {"model.head": "softmax", "query.strategy": "entropy", "model.personalise": True}),
    ("table", {"model.head": "postnet", "query.strategy": "random"}),
    ("table", {"model.head": "analytic", "query.strategy": "bait"}),
    ("labels", {"train.aggregation": "fedadam"}),
    ("labels", {"model.head": "analytic", "model.personalise": True}),
    ("images", SGD | {"query.budget": 7, "model.width": 4}),
    ("masks", SGD | {"query.budget": 7, "model.width": 4}),
]


@pytest.mark.parametrize("case", study.quick_first(CASES, 2))
def test_masked_sums_give_the_model_and_the_scores_of_plain_replies(case, tmp_path, monkeypatch):
    """No label is held back here, so that the runs differ by the masks alone."""
    monkeypatch.setattr(Policy, "simulated", lambda secure: Policy(min_labels=1, analytic=True))
    data, settings = case
    source, settings = DATA[data](tmp_path), settings | {"calibration.validation": 0.3}
    plain = made_up.run(source, tmp_path / "plain", settings)
    masked = made_up.run(source, tmp_path / "masked", settings | SECURE)
    for file in plain.path.glob("sites/*/labels.csv"):
        assert (masked.path / file.relative_to(plain.path)).read_text() == file.read_text()
    for name, array in plain.model()[1].items():
        np.testing.assert_allclose(masked.model()[1][name], array, rtol=1e-3, atol=1e-4, err_msg=name)
    for one, other in zip(plain.cycles(), masked.cycles(), strict=True):
        assert one.fitted_counts() == other.fitted_counts()
        assert one.omega == pytest.approx(other.omega)
        assert one.statistic == pytest.approx(other.statistic, abs=1e-5)
    metric = "dice" if data == "masks" else "uar"
    assert made_up.pooled(masked, metric) == pytest.approx(made_up.pooled(plain, metric), abs=1e-3)
    assert not [score for score in masked.cycles()[-1].scores if score.site]
    assert not list(masked.path.rglob("nonce.json"))


def test_columns_of_any_scale_get_the_pooled_mean_and_spread(tmp_path):
    rows = pd.DataFrame(study.rows("abc"))
    rows = rows.assign(x0=rows.x0 * 1e25, x1=rows.x1 * 1e-25, x2=(100 * rows.x2).round() + 1e7)
    rows.loc[rows.site == "b", "x3"] = np.nan
    rows.to_csv(tmp_path / "a.csv", index=False)
    study.run(study.experiment(tmp_path / "a.csv", SECURE | {"query.cycles": 1}), tmp_path / "run")
    pool = rows[rows.split == "train"].filter(like="x").astype(np.float32).astype(float)
    columns = RunFolder(tmp_path / "run").run().agreed.columns
    np.testing.assert_allclose([column.mean for column in columns], pool.mean(), rtol=1e-9)
    np.testing.assert_allclose([column.std for column in columns], pool.std(ddof=0), rtol=1e-9)


@pytest.mark.xdist_group("masking")
def test_a_rehearsal_gives_exactly_what_real_centres_get(source, undisturbed, tmp_path):
    """Each message is served by sites that are opened anew, as by another of Ray's actors."""
    experiment = study.experiment(source, SMALL | SECURE)
    known = simulated_sites(experiment, tmp_path)

    def afresh(name, _, request):
        sites = {n: Site(n, experiment, "study", s.data, s.novel, s.folder) for n, s in known.items()}
        reply = rehearsing(sites)[name].handle(messages.decode(*messages.encode(request)))
        sites[name].flush()
        return messages.decode(*messages.encode(reply))

    assert study.run_through(afresh, experiment, tmp_path) == undisturbed.outcome


@pytest.mark.xdist_group("masking")
def test_a_share_cannot_be_told_from_random_bytes(undisturbed):
    """Nor can the difference of two, as it could if a mask were used twice, nor the sum of two centres'."""
    a, b = (
        [r.arrays["masked"] for s, _, r in undisturbed.heard if s == n and isinstance(r, Share)] for n in "ab"
    )
    changes = [x - y for x, y in itertools.pairwise(a) if x.size == y.size]
    for rows in a, changes, [x + y for x, y in zip(a, b, strict=True)]:
        words = np.concatenate(rows)
        assert len(np.unique(words)) == len(words) > 200
        assert len(zlib.compress(words.tobytes(), 9)) > words.nbytes
        assert stats.chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-6
        ones = np.unpackbits(words.view(np.uint8)).reshape(-1, 64).sum(axis=0)
        assert stats.binomtest(int(ones.max()), len(words)).pvalue > 1e-8
        assert stats.binomtest(int(ones.min()), len(words)).pvalue > 1e-8


@pytest.mark.xdist_group("masking")
def test_centres_with_other_patients_and_diagnoses_send_the_same_but_for_the_masked_words(
    undisturbed, tmp_path
):
    """Their pools are as large. Their values, classes' shares, test sets and file's name are not alike."""
    rows = pd.DataFrame(study.rows("abc", test=14))
    rows = rows.assign(x0=rows.x1 * 9 + 4, x1=rows.x0, label=rows.label.where(rows.index % 2 == 0, "naevus"))
    rows.to_csv(tmp_path / "other.csv", index=False)
    other = Centres(study.experiment(tmp_path / "other.csv", SMALL), tmp_path / "run")
    other.run()

    def visible(centres):
        """The server chooses how many candidates for ω it asks about."""
        return {
            (name, reply.model_dump_json(exclude={"nonce", "roster"}), *reply.arrays, length)
            for name, request, reply in centres.heard
            for length in [None if getattr(request, "kind", "") == "Calibrate" else reply.size()]
        }

    assert visible(other) == visible(undisturbed)
    lengths = {(id(request), reply.size()) for _, request, reply in other.heard if isinstance(reply, Share)}
    assert len(lengths) == len(dict(lengths))
    assert {name for reply in other.replies(messages.Message) for name in reply.arrays} == {"masked"}


@pytest.mark.xdist_group("masking")
@pytest.mark.parametrize("served", [False, True])
def test_a_centre_that_restarts_in_a_round_loses_nothing_and_takes_new_masks(served, centres, undisturbed):
    federation, restarts = centres(), []

    def crash(name, site, request):
        if name == "b" and is_round(request) and not restarts:
            restarts.append(site.handle(request) if served else None)
            site.flush()
            federation.restart("b")
            return None
        return site.handle(request)

    assert federation.run(crash) == undisturbed.outcome
    assert len(federation.replies(Stale)) == 1
    assert len({reply.nonce for reply in federation.replies(Greeted)}) == 6
    # The last word is 1 under the mask, so a mask that was used twice would show.
    ends = [reply.arrays["masked"][-1] for reply in [*federation.replies(Share), *filter(None, restarts)]]
    assert len(set(ends)) == len(ends)


@pytest.mark.xdist_group("masking")
def test_after_a_dropout_nothing_is_unmasked_and_the_run_resumes(centres, undisturbed):
    first = centres({"faults.checkpoint_seconds": 0})
    with pytest.raises(Absent, match="No sum can be unmasked without every centre") as stopped:
        first.run(
            lambda name, site, request: None if name == "c" and is_round(request, 2) else site.handle(request)
        )
    assert list(stopped.value.sites) == ["c"]
    assert [name for name, request, _ in first.heard[-5:] if is_round(request, 2)] == list("abccc")
    again = centres()
    assert again.run() == undisturbed.outcome
    assert not any(is_round(request, 2, 0) for _, request, _ in again.heard)


@pytest.mark.slow
def test_a_rehearsal_that_is_killed_at_any_write_resumes_to_the_same_result(source, tmp_path):
    experiment = study.experiment(source, SMALL | SECURE | {"faults.checkpoint_seconds": 0})
    copies = crashes.at_every_write(
        lambda: study.run(experiment, tmp_path / "run"), tmp_path / "run", tmp_path
    )
    for copy in copies[1::11]:
        assert study.run(experiment, copy) == study.outcome(tmp_path / "run"), copy.name


def test_a_repeat_gets_the_same_bytes_and_an_older_request_gets_none(centres, monkeypatch):
    honest, calls, asked = rounds.WeightedUpdate.at_site, [], []
    monkeypatch.setattr(rounds.WeightedUpdate, "at_site", lambda *given: calls.append(1) or honest(*given))

    def repeat(name, site, request):
        reply = site.handle(request)
        if name == "a" and (is_round(request, 1, 0) or is_round(request, 1, 1)):
            before = len(calls)
            assert site.handle(request).arrays["masked"].tobytes() == reply.arrays["masked"].tobytes()
            assert site.handle(request.model_copy(update={"own": True})) == Stale()
            assert [site.handle(older) for older in asked] == [Stale()] * len(asked)
            assert len(calls) == before
            asked.append(request)
        return reply

    centres({"query.cycles": 1}).run(repeat)
    assert len(asked) == 2


def other_weights(request):
    name = next(iter(request.arrays))
    return request.model_copy(update={"arrays": request.arrays | {name: request.arrays[name] + 1e-6}})


def other_nonce(request):
    return request.model_copy(update={"nonces": request.nonces | {"c": "00"}})


def other_scaling(request):
    columns = [column.model_copy(update={"std": 1e30}) for column in request.agreed.columns]
    return request.model_copy(update={"agreed": request.agreed.model_copy(update={"columns": columns})})


@pytest.mark.parametrize("change", [other_weights, other_nonce, other_scaling])
def test_a_server_that_asks_one_centre_something_else_gets_noise(change, centres):
    federation = centres()

    def meddle(name, site, request):
        is_due = isinstance(request, messages.Acquire) if change is other_scaling else is_round(request)
        return site.handle(change(request) if name == "a" and is_due else request)

    with pytest.raises(FealError, match="The masks did not cancel"):
        federation.run(meddle)
    total = np.sum([share.arrays["masked"] for share in federation.replies(Share)[-3:]], axis=0)
    assert np.abs(total.astype(np.int64)).min() > 2**40


def without_c(request):
    return {key: {s: v for s, v in getattr(request, key).items() if s != "c"} for key in ("nonces", "parts")}


REFUSED = {
    "only as its share": lambda request: sealing.unseal(request, "a"),
    "sums over a, b, c, and to no others": lambda request: request.model_copy(update=without_c(request)),
    "different values of labels": lambda request: request.model_copy(
        update={"parts": request.parts | {"b": {"labels": 10**9}}}
    ),
    "cannot be sure": lambda request: request.model_copy(update={"learning": ["a"]}),
    "another centre's labels": lambda request: request.model_copy(update={"learning": ["b", "c"]}),
    "no sum of the experiment": lambda request: request.model_copy(
        update={"kind": "Conclude", "common": '{"cycle": 1, "keep": []}', "parts": {s: {} for s in "abc"}}
    ),
}


def test_a_centre_refuses_a_request_that_would_single_it_out(centres):
    replies = {}

    def meddle(name, site, request):
        if name == "a" and is_round(request):
            replies.update({words: site.handle(change(request)) for words, change in REFUSED.items()})
        return site.handle(request)

    centres({"query.cycles": 1}).run(meddle)
    for words in REFUSED:
        assert isinstance(replies[words], Failure)
        assert words in replies[words].reason


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN or infinity"), (1e12, "could overflow")])
def test_a_value_that_the_sum_cannot_hold_is_caught_at_the_centre(value, words, centres, monkeypatch):
    honest = rounds.LocalUpdate.at_site

    def diverging(self, site, request):
        return {name: a + value if site.name == "b" else a for name, a in honest(self, site, request).items()}

    monkeypatch.setattr(rounds.LocalUpdate, "at_site", diverging)
    with pytest.raises(Absent, match=f"^Site 'b' failed in round 1 of cycle 1: .*{words}"):
        centres().run()


NEEDING_MORE = {
    "train.aggregation": "median",
    "faults.quorum": 0.6,
    "train.participation": 0.6,
    "train.sharing": "local",
    "data.hold_out": "c",
}


@pytest.mark.parametrize("key", [*NEEDING_MORE, "privacy.secure"])
def test_what_needs_more_than_sums_is_refused_at_once_unless_every_centre_agrees(
    key, source, centres, tmp_path
):
    changes = {key: NEEDING_MORE.get(key, False), "query.cycles": 1}
    agreeing = {"plain": True, "site_scores": True}
    federation = centres(changes, a=agreeing, b=agreeing)
    with pytest.raises(InputError, match=f"^At site 'c': .*{key}.*plain = true"):
        federation.run()
    if key in NEEDING_MORE:
        with pytest.raises(InputError, match=f"privacy.secure = true .*{key}"):
            study.run(study.experiment(source, changes | SECURE), tmp_path)
    assert not RunFolder(tmp_path).run_file.exists()
    if is_scored_apart := key in ("train.sharing", "data.hold_out"):
        with pytest.raises(InputError, match=f"{key}.*site_scores = true"):
            centres(changes, all={"plain": True}).run()
    assert centres(changes, all={"plain": True, "site_scores": is_scored_apart}).run()


def test_too_few_centres_and_rosters_that_differ_are_refused(centres, tmp_path):
    with pytest.raises(InputError, match=r"At site 'b': A sum over 3 centres .* min_centres = 4"):
        centres(b={"min_centres": 4}).run()
    federation = centres()
    federation.private["c"] = centres().private["c"]
    federation.restart("c")
    with pytest.raises(InputError, match="Centres 'a' and 'c' hold different rosters"):
        federation.run()
    federation = centres()
    del federation.sites["c"]
    with pytest.raises(Absent, match="Site 'c' failed in the opening: it is in the roster"):
        federation.run()
    assert all(isinstance(request, Greet) for _, request, _ in federation.heard)
    two = study.write(tmp_path / ".two.csv", study.rows("ab"))
    with pytest.raises(InputError, match=r"min_centres = 3\. Use more sites"):
        study.run(study.experiment(two, SECURE), tmp_path)


def test_a_run_in_which_one_centre_alone_has_labels_stops_before_any_sum_of_them(centres):
    federation = centres({"query.budget": {"a": 8, "b": 2, "c": 2}})
    with pytest.raises(InputError, match="Only 'a' has labels to train on"):
        federation.run()
    assert {share.of for share in federation.replies(Share)} == {
        "CountTests",
        "SumValues",
        "SumSquares",
    }


@pytest.mark.parametrize(("agreeing", "shown"), [("a", "a"), ("ab", ""), ("abc", "abc")])
def test_a_centres_scores_leave_by_consent_and_never_give_away_anothers(agreeing, shown, centres, tmp_path):
    centres({"query.cycles": 1}, **{name: {"site_scores": True} for name in agreeing}).run()
    (cycle,) = RunFolder(tmp_path).cycles()
    assert {score.site for score in cycle.scores} == {"", *shown}
    assert any("subtraction" in note for note in cycle.notes) == (not shown)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["edl", "analytic"])
def test_a_centre_joins_and_another_leaves_by_a_new_roster(head, tmp_path):
    source, out = tmp_path / "a.csv", tmp_path / "run"
    for cycles, (sites, roster) in enumerate(
        [("abc", "abc"), ("abcd", "abcd"), ("abcd", "acd"), ("abcd", "acd")], 1
    ):
        settings = {"query.cycles": cycles, "model.head": head}
        experiment = study.experiment(study.write(source, study.rows(sites)), settings)
        Centres(experiment, out, roster, all={"analytic": True, "min_labels": 1}).run()
    changes = [
        (change.cycle, change.text) for change in RunFolder(out).run().changes if change.kind == "site"
    ]
    assert changes == [(2, "The site 'd' is new."), (3, "The site 'b' has left.")]
    counts = [sum(c.training_counts()) + sum(c.validation_counts()) for c in RunFolder(out).cycles()]
    assert counts == [15, 35, 40, 55]
    assert "has left" in report.write(out).read_text("utf-8")


@pytest.mark.parametrize("name", study.quick_first(["labels", "table", "images", "masks"]))
def test_a_study_of_release_0_2_goes_on_to_the_same_model(name, tmp_path, monkeypatch):
    """The table's rule is the median, which needs plain replies."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format_2" / name, tmp_path / name))
    policy = {"min_centres": 2, "min_labels": 1, "analytic": True, "plain": name == "table"}
    centres = Centres(feal.Experiment.load("study.toml"), Path("run").absolute(), all=policy)
    centres.run()
    assert bool(centres.replies(Share)) == (name != "table")
    expected = pd.read_csv("predicted-at-the-end.csv").select_dtypes(float)
    found = feal.load("run").predict(centres.experiment.data.source)
    np.testing.assert_allclose(found[expected.columns], expected, atol=2e-4)
