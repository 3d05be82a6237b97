"""Each way of recovering a patient, replayed on all that a server of real centres receives.

Each fails under a centre's defaults. Where a protection can be taken away, the same replay then succeeds.
"""

import itertools
import os
import stat

import numpy as np
import pytest
from faults import study

import feal
from feal.annotation.labelling import Labelling
from feal.config.policy import Policy
from feal.federation import messages
from feal.federation.federation import Federation
from feal.federation.keys import Keys
from feal.methods.analytic.sums import Products
from feal.progress import silent
from feal.server import serve
from feal.site import erasure, policy, real_site, summary
from feal.site.workspace import Workspace
from feal.storage.folders import CentreFolder, RunFolder, SiteFolder

NAMES, COLUMNS = "abc", [f"x{i}" for i in range(4)]
UNMASKED = {"privacy.secure": False}
RIDGE = {"model.head": "analytic", "query.strategy": "random"}


class Consortium:
    """Three real centres, and a server that keeps every reply and every sum that it has unmasked."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.replies, self.sums = folder, [], []
        rows = [row | {"id": f"case{row['id']}"} for row in study.rows(NAMES, pool=30, test=12)]
        rows = [row | {"surname": row["id"].replace("case", "Smith")} for row in rows]
        self.rows = {name: [row for row in rows if row["site"] == name] for name in NAMES}
        masked = Federation._masked

        def unmasking(federation, statistic, requests, *more, **options):
            total, own = masked(federation, statistic, requests, *more, **options)
            self.sums.append((next(iter(requests.values())), total))
            return total, own

        monkeypatch.setattr(Federation, "_masked", unmasking)

    def state(self, name):
        return CentreFolder(self.folder / name).run("study")

    def open(self, name, experiment, **declared):
        file = study.write(self.folder / f"{name}.csv", self.rows[name])
        site = real_site(name, experiment, str(file), self.state(name), Policy(**declared))
        site.join(Keys.rehearsed(NAMES)[name], "study", experiment)
        return site

    def run(self, cycles=1, settings=(), **declared):
        settings = {"query.cycles": cycles, "query.budget": 8, "model.width": None} | dict(settings)
        experiment = feal.Experiment.load(
            None,
            {key: value for key, value in study.settings("digits", settings).items() if value is not None},
        )

        def listen(name, site, request):
            self.replies.append((name, request, reply := site.handle(request)))
            return reply

        sites = {name: self.open(name, experiment, **declared) for name in NAMES}
        serve(experiment, self.folder / "server", study.Meddling(sites, listen), silent, real=True)
        return sites

    def values(self, sample):
        (row,) = (row for rows in self.rows.values() for row in rows if row["id"] == sample)
        return np.array([row[column] for column in COLUMNS])

    def arrays(self, name):
        """Every array of this name that the server has in the clear, with the request for it."""
        found = [*self.sums, *((request, reply.arrays) for _, request, reply in self.replies)]
        return [(request, a) for request, arrays in found for key, a in arrays.items() if key.endswith(name)]

    def totals(self):
        """The columns' totals, of each centre and of the federation."""
        said = (reply.summary for *_, reply in self.replies if isinstance(reply, messages.Description))
        own = [[column.moments.total for column in each.columns if column.moments] for each in said]
        return [np.array(t) for t in (*own, *(a for _, a in self.arrays("total"))) if len(t) == len(COLUMNS)]

    def unscaled(self, standardised):
        columns = RunFolder(self.folder / "server").run().agreed.columns
        return np.array([c.mean + c.std * z for c, z in zip(columns, standardised, strict=False)])

    def text(self):
        return "".join(reply.model_dump_json() for *_, reply in self.replies)


@pytest.fixture
def consortium(tmp_path, monkeypatch):
    return Consortium(tmp_path, monkeypatch)


def among(row, candidates):
    return any(np.allclose(row, candidate, atol=1e-3) for candidate in candidates)


def differences(vectors):
    return [a - b for a, b in itertools.permutations(vectors, 2)]


@pytest.mark.parametrize("replies", ["masked", "plain", "unprotected"])
def test_the_totals_of_a_resumed_run_give_no_erased_row(consortium, monkeypatch, replies):
    if replies == "unprotected":
        monkeypatch.setattr(summary, "again", lambda now, agreed: now)
    how = {} if replies == "masked" else {"settings": UNMASKED, "plain": True}
    consortium.run(1, **how)
    erasure.erase(consortium.state("a"), "case0007", None)
    consortium.run(2, **how)
    assert consortium.totals()
    found = among(consortium.values("case0007"), differences(consortium.totals()))
    assert found == (replies == "unprotected")


@pytest.mark.parametrize("fewest", [5, 1])
def test_nor_do_those_of_a_run_that_had_to_be_opened_twice(consortium, monkeypatch, fewest):
    def fail(*_):
        raise feal.InputError("Not today.")

    with monkeypatch.context() as patch:
        patch.setattr("feal.server.opening.check_fit", fail)
        with pytest.raises(feal.InputError, match="Not today"):
            consortium.run(min_labels=fewest)
    row = consortium.values(consortium.rows["a"][0]["id"])
    del consortium.rows["a"][0]
    consortium.run(min_labels=fewest)
    assert len(consortium.totals()) >= 2
    assert among(row, differences(consortium.totals())) == (fewest == 1)
    assert not SiteFolder(consortium.state("a")).summary.exists()


def test_no_centre_sends_the_mean_of_its_features(consortium):
    consortium.run()
    assert not consortium.arrays("region")
    assert RunFolder(consortium.folder / "server").model()[0].regions == []


@pytest.mark.parametrize("protected", [True, False])
def test_the_mean_in_a_simulations_model_gives_no_erased_row(tmp_path, monkeypatch, protected):
    if not protected:
        monkeypatch.setattr(Workspace, "probed", property(lambda site: site.data.pool))
    rows, out, means = study.rows("a", pool=40), tmp_path / "run", []
    for cycles in 1, 2:
        settings = RIDGE | {"model.frozen": True, "query.cycles": cycles}
        study.run(study.experiment(study.write(tmp_path / "a.csv", rows), settings), out)
        record = RunFolder(out).model()[0]
        means.append(np.array(record.regions[0].mean[: len(COLUMNS)]))
        erasure.erase(out, "0007", None)
    row = [(rows[7][column.name] - column.mean) / column.std for column in record.agreed.columns]
    assert among(row, [40 * means[0] - left * means[1] for left in range(20, 41)]) != protected


@pytest.mark.parametrize("column", ["id", "surname"])
def test_an_experiment_cannot_have_a_column_sent_back_as_classes(consortium, monkeypatch, column):
    settings = {"data.label": column, "data.id": "none"}
    with pytest.raises(policy.Refused, match=f"data.label names '{column}'"):
        consortium.run(settings=settings)
    assert not consortium.replies
    monkeypatch.setattr(policy, "admitted", lambda experiment, _: experiment)
    reply = consortium.open("a", study.experiment("digits", settings)).handle(messages.Describe())
    assert {row[column] for row in consortium.rows["a"]} == set(reply.summary.classes)


def test_no_reply_names_a_sample(consortium):
    consortium.run(2, {"query.allocation": "adaptive"})
    assert "melanoma" in consortium.text()
    assert not [word for word in ("case0", "Smith", ".csv") if word in consortium.text()]


def test_the_analytic_heads_sums_need_consent(consortium):
    with pytest.raises(policy.Refused, match="analytic = true"):
        consortium.run(settings=RIDGE)
    assert not consortium.replies


@pytest.mark.parametrize("fewest", [5, 1])
def test_with_consent_no_class_gains_a_lone_label_that_gives_its_row(consortium, fewest):
    settings = RIDGE | {"model.frozen": True, "query.initial": 9, "query.budget": 1}
    sites = consortium.run(8, settings, analytic=True, min_labels=fewest)
    crosses = [(r.class_weights, a) for r, a in consortium.arrays("cross") if isinstance(r, Products)]
    sums = [cross[:, k] / weights[k] for weights, cross in crosses for k in range(3) if weights[k]]
    assert len({round(each[-1]) for each in sums}) > 2  # The last feature is 1, so its sum counts the labels.
    lone = [consortium.unscaled(gap) for gap in (*sums, *differences(sums)) if round(gap[-1]) == 1]
    labelled = [entry.id for site in sites.values() for entry in site.ledger.entries(8)]
    recovered = sum(among(consortium.values(sample), lone) for sample in labelled)
    assert recovered >= 5 if fewest == 1 else recovered == 0


def test_nor_can_bait_have_its_sums_without_consent(consortium):
    settings = {"model.frozen": True, "query.strategy": "bait"}
    with pytest.raises(policy.Refused, match=r"sums of features \(SumForStrategy\)"):
        consortium.run(2, settings)
    assert not consortium.replies
    sites = consortium.run(
        2, settings | UNMASKED | {"query.initial": 1}, analytic=True, plain=True, min_labels=1
    )
    sent = next(reply.arrays for name, _, reply in consortium.replies if "fisher_labelled" in reply.arrays)
    (features,) = sites["a"].labels(1).training.samples.batch(np.arange(1), sites["a"].schema).numpy()
    direction = np.linalg.eigh(sent["fisher_labelled"])[1][:, -1]
    assert abs(direction @ features) == pytest.approx(np.linalg.norm(features), rel=1e-4)


@pytest.mark.parametrize("fewest", [5, 1])
def test_the_counts_of_test_samples_give_no_erased_patients_diagnosis(consortium, fewest):
    consortium.run(1, min_labels=fewest)
    erasure.erase(consortium.state("a"), "case0031", None)
    consortium.run(2, min_labels=fewest)
    before, after = (
        cycle.diagnostics[0].recall[1] for cycle in RunFolder(consortium.folder / "server").cycles()
    )
    assert sum(before) == 36
    lost = np.subtract(before, after)
    assert lost.tolist() == [0, 0, 1] if fewest == 1 else lost.sum() >= 5


def test_a_query_of_one_patient_takes_nobody_out_of_the_histogram_for_abstaining(consortium):
    consortium.run(2, {"query.initial": 8, "query.budget": {"a": 1, "b": 0, "c": 0}})
    assert [sketch.sum() for _, sketch in consortium.arrays("plain/0/validation")] == [90, 90]


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.skipif(os.name != "posix", reason="Only POSIX has these modes.")
def test_state_and_queues_are_for_their_owner_alone_also_where_an_earlier_release_wrote_them(consortium):
    def run():
        with pytest.raises(feal.WaitingForLabels):
            consortium.run(1, {"query.oracle": "human", "data.classes": study.CLASSES})

    for rows in consortium.rows.values():
        rows[:] = [row | {"label": ""} if row["split"] == "train" else row for row in rows]
    site, umask = SiteFolder(consortium.state("a")), os.umask(0o022)
    try:
        run()
        Labelling(site.path).answer(study.read(site.queue_table(1))[0]["ticket"], "ann", "naevus")
        assert all(file.exists() for file in (site.ledger, site.answers, site.roster))
        assert open_to_others(site.path) == []
        assert open_to_others(consortium.folder / "server")  # Results are for sharing.

        (site.path / ".private").unlink()
        for path in site.path, *site.path.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        (site.queue / "link").symlink_to(theirs := consortium.folder / "a.csv")
        run()
        assert open_to_others(site.path) == [site.queue / "link"]
        assert open_to_others(theirs)
    finally:
        os.umask(umask)
