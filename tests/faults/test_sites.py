"""Sites that fail, fall silent, restart or talk nonsense, behind the real in-process transport."""

import numpy as np
import pytest
from faults import study

from feal.errors import FealError, InputError
from feal.evaluation.scoring import Evaluate
from feal.federation import federation, messages
from feal.methods.analytic.sums import LeaveOneOut, Products
from feal.methods.hybrid_edl.omega_search import Calibrate
from feal.storage.folders import RunFolder
from feal.training.rounds import Train

ADAPTIVE = {"query.allocation": "adaptive", "train.rounds": 3}
TWO_OF_THREE = {"faults.quorum": 0.6, "faults.retries": 0}


def with_first_array(change):
    def spoil(reply):
        name = next(iter(reply.arrays))
        return reply.model_copy(update={"arrays": reply.arrays | {name: change(reply.arrays[name])}})

    return spoil


def with_fields(**fields):
    return lambda reply: reply.model_copy(update=fields)


BAD_UPDATES = {
    "NaN or infinity": with_first_array(lambda array: array * np.nan),
    "infinity": with_first_array(lambda array: np.full_like(array, np.inf)),
    r"as float32 \(1,": with_first_array(lambda array: array[None]),
    "as float64": with_first_array(lambda array: array.astype(np.float64)),
    "as <U": with_first_array(lambda array: array.astype(str)),
    "no array": with_fields(arrays={}),
    "an unknown array": lambda reply: messages.Computed(arrays=reply.arrays | {"extra": np.zeros(1)}),
    "wrong kind of reply": lambda reply: messages.Waiting(unanswered=1, refused=0),
    "did not answer": lambda reply: None,
    "out of memory": lambda reply: messages.Failure(reason="out of memory"),
}


def spoiling(spoil, kind, sites="b", **fields):
    """The site does the work, and its reply is spoilt on the way."""

    def meddle(name, site, request):
        reply = site.handle(request)
        meant = isinstance(request, kind) and all(getattr(request, k) == v for k, v in fields.items())
        return spoil(reply) if meant and name in sites else reply

    return meddle


def absences(out):
    return [cycle.absent for cycle in RunFolder(out).cycles()]


@pytest.mark.parametrize("serve", [study.faithfully, study.afresh])
def test_a_request_sent_twice_has_the_effect_of_one(serve, two_sites, undisturbed, tmp_path):
    experiment, kinds = study.experiment(two_sites, ADAPTIVE), set()

    def twice(name, site, request):
        first, second = serve(name, site, request), serve(name, site, request)
        np.testing.assert_equal(messages.encode(first), messages.encode(second))
        kinds.add(type(request).__name__)
        return second

    assert study.run_through(twice, experiment, tmp_path) == undisturbed(experiment)
    assert kinds == {"Describe", "Survey", "Acquire", "Train", "Calibrate", "Evaluate", "Conclude"}


def test_a_site_that_loses_two_replies_in_three_changes_nothing(two_sites, undisturbed, tmp_path):
    experiment, sent = study.experiment(two_sites, ADAPTIVE), []

    def flaky(name, site, request):
        sent.append(name)
        reply = site.handle(request)
        return reply if name == "a" or sent.count("b") % 3 == 0 else None

    assert study.run_through(flaky, experiment, tmp_path) == undisturbed(experiment)
    assert absences(tmp_path) == [{}, {}]


@pytest.mark.parametrize("said", BAD_UPDATES)
def test_a_bad_update_stops_the_run_resumably_naming_site_and_round(said, two_sites, undisturbed, tmp_path):
    experiment = study.experiment(two_sites, {"faults.checkpoint_seconds": 0})
    meddle = spoiling(BAD_UPDATES[said], Train, cycle=2, round=1)
    with pytest.raises(
        FealError, match=f"^Site 'b' failed in round 2 of cycle 2: .*{said}.*resumes it"
    ) as stop:
        study.run_through(meddle, experiment, tmp_path)
    assert stop.value.exit_status == 1
    assert study.run(experiment, tmp_path) == undisturbed(experiment)


@pytest.mark.parametrize("serve", [study.faithfully, study.afresh])
def test_with_a_quorum_the_others_updates_are_averaged_alone(serve, three_sites, tmp_path):
    experiment = study.experiment(three_sites, TWO_OF_THREE | {"train.rounds": 3, "query.cycles": 1})
    sent, received = {}, {}

    def meddle(name, site, request):
        reply = serve(name, site, request)
        if isinstance(request, Train):
            sent[request.round], received[name, request.round] = request.arrays, reply.arrays
            if (name, request.round) == ("b", 1):
                return BAD_UPDATES["NaN or infinity"](reply)
        return reply

    study.run_through(meddle, experiment, tmp_path)
    for name, array in sent[2].items():
        np.testing.assert_allclose(array, (received["a", 1][name] + received["c", 1][name]) / 2, atol=1e-6)
    assert absences(tmp_path) == [{"b": ["round 2 of cycle 1"]}]


@pytest.mark.parametrize(
    ("kind", "spoil", "step"),
    [
        (messages.Acquire, with_fields(training_counts=[4]), "query"),
        (messages.Acquire, with_fields(validation_counts=[0, -1, 2]), "query"),
        (messages.Acquire, with_fields(training=-4), "query"),
        (messages.Acquire, with_fields(training=10**6), "query"),
        (messages.Survey, with_fields(counts=[1]), "survey"),
        (Calibrate, with_first_array(lambda array: array * np.nan), "validation"),
        (Calibrate, with_first_array(lambda array: array[:1]), "validation"),
        (Calibrate, with_fields(arrays={}), "validation"),
        (Evaluate, with_first_array(lambda array: array * np.nan), "evaluation"),
        (Evaluate, with_first_array(lambda array: array[:1]), "evaluation"),
        (Evaluate, with_fields(arrays={"plain/recall": np.ones((2, 3), int)}), "evaluation"),
    ],
)
def test_no_other_malformed_reply_is_used(kind, spoil, step, two_sites, tmp_path):
    with pytest.raises(FealError, match=f"^Site 'b' failed in the {step} of cycle"):
        study.run_through(spoiling(spoil, kind), study.experiment(two_sites, ADAPTIVE), tmp_path)


@pytest.mark.parametrize("kind", [Products, LeaveOneOut])
def test_nor_are_the_analytic_heads_sums(kind, two_sites, tmp_path):
    meddle = spoiling(with_first_array(lambda array: array[:1]), kind)
    with pytest.raises(FealError, match=r"^Site 'b' failed in the fit of cycle 1"):
        study.run_through(meddle, study.experiment(two_sites, {"model.head": "analytic"}), tmp_path)


@pytest.mark.parametrize("cycle", [1, 2])
@pytest.mark.parametrize("reached", [True, False])
def test_a_site_that_misses_a_query_sits_the_cycle_out_and_returns(cycle, reached, three_sites, tmp_path):
    def meddle(name, site, request):
        if name == "b" and isinstance(request, messages.Acquire) and request.cycle == cycle:
            if reached:
                site.handle(request)
            return None
        return site.handle(request)

    study.run_through(meddle, study.experiment(three_sites, TWO_OF_THREE | {"query.cycles": 3}), tmp_path)
    for record in RunFolder(tmp_path).cycles():
        missed = record.cycle == cycle
        assert record.absent == ({"b": [f"the query of cycle {cycle}"]} if missed else {})
        assert set(record.last_rounds) == set("ac" if missed else "abc")
    ids = [row["id"] for row in study.read(tmp_path / "sites/b/labels.csv")]
    assert len(set(ids)) == len(ids) == (15 if reached else 10) == record.holdings["b"].labels


def test_a_site_that_sits_a_cycle_out_is_no_part_of_its_quorum(three_sites, tmp_path):
    def meddle(name, site, request):
        lost = (name, type(request)) in (("b", messages.Acquire), ("c", Train))
        return None if lost else site.handle(request)

    with pytest.raises(FealError, match=r"^Site 'c' failed in round 1 of cycle 1"):
        study.run_through(meddle, study.experiment(three_sites, TWO_OF_THREE), tmp_path)


def test_a_site_that_is_away_when_a_run_resumes(three_sites, tmp_path):
    experiment = study.experiment(three_sites, {"query.cycles": 3})
    study.run(experiment, tmp_path, until=1)
    with pytest.raises(FealError, match=r"^Site 'b' failed in the opening: it is not connected.*resumes it"):
        study.run_through(study.faithfully, experiment, tmp_path, without="b")
    study.run_through(study.faithfully, experiment.updated(TWO_OF_THREE), tmp_path, without="b")
    assert absences(tmp_path) == [{}, {"b": ["the opening"]}, {"b": ["the opening"]}]


def test_a_new_run_needs_every_site_and_its_failure_leaves_the_folder_usable(
    three_sites, undisturbed, tmp_path
):
    experiment = study.experiment(three_sites, TWO_OF_THREE)

    def broken(name, site, request):
        if name == "b":
            site.data = None
        return site.handle(request)

    with pytest.raises(FealError, match=r"^Site 'b' failed in the opening: AttributeError.*error.log"):
        study.run_through(broken, experiment, tmp_path)
    assert "Traceback" in (tmp_path / "sites/b/error.log").read_text()
    assert study.run(experiment, tmp_path) == undisturbed(experiment)


def test_bad_input_at_a_site_is_neither_retried_nor_excused(three_sites, tmp_path):
    replies = []

    def refuse(reply):
        replies.append(reply)
        return messages.Failure(reason="No such column.", bad_input=True)

    experiment = study.experiment(three_sites, {"faults.quorum": 0.6})
    with pytest.raises(InputError, match="At site 'b': No such column"):
        study.run_through(spoiling(refuse, Train), experiment, tmp_path)
    assert len(replies) == 1


def test_large_sums_are_asked_for_a_few_sites_at_a_time_with_the_same_result_and_quorum(
    three_sites, undisturbed, tmp_path, monkeypatch
):
    experiment = study.experiment(three_sites, TWO_OF_THREE | {"model.head": "analytic"})
    expected = undisturbed(experiment)
    monkeypatch.setattr(federation, "REPLY_BYTES", 1)
    assert study.run(experiment, tmp_path / "all") == expected
    assert RunFolder(tmp_path / "all").cycles()[0].costs["train"].exchanges == 3 * 3
    with pytest.raises(FealError, match=r"^Site 'a' failed in the fit.* Site 'c' failed in the fit"):
        study.run_through(spoiling(lambda reply: None, Products, sites="ac"), experiment, tmp_path / "two")
