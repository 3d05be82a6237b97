"""Over any history, the patients behind a site's replies change by none or by at least `min_labels`."""

import itertools

import numpy as np
import pytest
from faults import study

from feal.annotation.ledger import TRAIN, VALIDATION
from feal.config.policy import Policy
from feal.federation.messages import Acquire, LastCycle
from feal.schema import agree
from feal.site import erasure, real_site, releases
from feal.site.releases import Member, Release
from feal.storage import blocks

pytestmark = pytest.mark.slow


def history(file, seed, fewest, fewest_of_class=0, cycles=10):
    """Yield what is there and what is released, as samples come, are corrected and are erased."""
    rng, members, ids = np.random.default_rng(seed), {}, itertools.count()
    for cycle in range(1, cycles + 1):
        for _ in range(rng.choice([0, 0, 1, 2, 3, 5, 9])):
            members[f"s{next(ids)}"] = Member(int(rng.integers(30)), str(rng.choice(list("aabc"))))
        for sample in rng.permutation(list(members))[: rng.choice([0, 0, 1, 4])]:
            members[sample] = members[sample]._replace(label=str(rng.choice(list("abc"))))
        if erased := set(rng.permutation(list(members))[: rng.choice([0, 0, 0, 1, 2])]):
            members = {sample: member for sample, member in members.items() if sample not in erased}
            if file.exists():
                blocks.erase(file, erased)
        yield dict(members), Release(file, fewest, fewest_of_class).labels(cycle, lambda _, now=members: now)


def isolated(sums, patient_of, most):
    """Whether some sum of multiples of these sets' sums is left with 1 to `most` patients, by brute force."""
    terms = sorted(set().union(*sums))
    if not terms:
        return False
    matrix = np.array([[term in each for term in terms] for each in sums], float)
    patients, rank = np.array([patient_of(term) for term in terms]), np.linalg.matrix_rank(matrix)
    for few in itertools.combinations(np.unique(patients), min(most, len(np.unique(patients)))):
        others = matrix[:, ~np.isin(patients, few)]
        if not others.size or np.linalg.matrix_rank(others) < rank:
            return True
    return False


@pytest.mark.parametrize("fewest_of_class", [0, 2])
def test_no_sum_of_multiples_of_replies_is_left_with_a_few_patients(tmp_path, fewest_of_class):
    unprotected = released = present = 0
    for seed in range(12):
        steps = list(history(tmp_path / f"{seed}.json", seed, 3, fewest_of_class))
        patient = {sample: member.patient for members, _ in steps for sample, member in members.items()}
        assert all(labels.keys() <= members.keys() for members, labels in steps)
        assert not isolated([set(labels) for _, labels in steps], patient.get, 2)
        pairs = [set(labels.items()) for _, labels in steps]
        assert not isolated(pairs, lambda pair, of=patient: of[pair[0]], 2)
        for name in "abc" if fewest_of_class else "":
            assert not isolated([{s for s, label in each if label == name} for each in pairs], patient.get, 1)
        unprotected += isolated([set(members) for members, _ in steps], patient.get, 2)
        released, present = released + len(steps[-1][1]), present + len(steps[-1][0])
    assert unprotected >= 10
    assert released > 0.4 * present


def test_a_small_change_waits_and_an_erasure_does_not(tmp_path):
    release, members, then = Release(file := tmp_path / "blocks.json", 5), {}, {}

    def after(cycle, new=(), corrected=(), erased=()):
        members.update({str(n): Member(n, "a") for n in new} | {str(n): Member(n, "b") for n in corrected})
        for n in erased:
            del members[str(n)]
            blocks.erase(file, [str(n)])
        then[cycle] = dict(members)
        labels = release.labels(cycle, then.get)
        return len(labels), list(labels.values()).count("b")

    assert after(1, new=range(4)) == (0, 0)
    assert after(2, new=range(4, 30)) == (30, 0)
    assert after(3, new=range(30, 34), corrected=[0]) == (30, 0)
    assert after(4, new=[34]) == (35, 1)
    assert after(5, corrected=range(1, 5)) == (35, 1)
    assert after(6, corrected=[5]) == (35, 6)
    assert after(7, new=range(35, 55)) == (55, 6)
    assert after(8, erased=[40]) == (50, 6)
    assert '"40"' not in file.read_text()
    assert after(9, new=range(55, 60)) == (59, 6)
    assert len(release.labels(3, then.get)) == 30


def test_a_record_that_begins_after_an_erasure_holds_others_back_too(tmp_path):
    members = {str(n): Member(n) for n in range(20)}
    assert len(Release(tmp_path / "a.json", 5, lost_before=True).labels(1, lambda _: members)) == 15


@pytest.mark.parametrize("batch", [2, 5, 8, 15, 40])
def test_validation_gets_about_its_share_in_steps_that_need_not_wait(batch):
    rng, roles = np.random.default_rng(0), []
    for size in [max(batch, 5), *[batch] * 11]:
        earlier, roles = roles, releases.assign_roles(np.arange(len(roles) + size), roles, 0.2, rng, 5)
        assert roles[: len(earlier)] == earlier
        gains = [roles[len(earlier) :].count(role) for role in (TRAIN, VALIDATION)]
        assert size < 5 or all(gain == 0 or gain >= 5 for gain in gains)
    assert abs(roles.count(VALIDATION) - 0.2 * len(roles)) <= 4


class Centre:
    """A real centre with annotators, opened anew for each cycle. Its patients have one or two samples."""

    def __init__(self, folder, settings):
        self.file, self.state = folder / "data.csv", folder / "state"
        self.rows = [row | {"patient": f"p{n * 2 // 3}"} for n, row in enumerate(study.rows("a", 150, 30))]
        self.truth = {row["id"]: row["label"] for row in self.rows}
        self.patient = {row["id"]: row["patient"] for row in self.rows}
        self.rows = [row | {"label": ""} if row["split"] == "train" else row for row in self.rows]
        self.rows, self.later = self.rows[40:], self.rows[:40]
        human = {"query.oracle": "human", "data.classes": study.CLASSES, "query.strategy": "random"}
        self.experiment, self.answers = study.experiment(self.file, human | settings), {}

    def cycle(self, cycle, budget, rng):
        study.write(self.file, self.rows)
        site = real_site("a", self.experiment, str(self.file), self.state, Policy(analytic=True))
        agreed = site.schema if cycle > 1 else agree({"a": site.summary()})
        request = Acquire(cycle=cycle, budget=budget, agreed=agreed)
        if cycle > 1:
            weights = site.method.runner.initial_network(1).weights()
            last = LastCycle(all_labels=False, omega=None, federation_counts=[1, 1, 1], statistic=None)
            arrays = {f"model/{name}": array for name, array in weights.items()}
            request = request.model_copy(update={"last": last, "arrays": arrays})
        site.answer(request)
        self.answers = {e.id: self.answers.get(e.id, self.truth[e.id]) for e in site.ledger.entries(cycle)}
        for sample in rng.permutation(list(self.answers))[: rng.choice([0, 1, 6])]:
            self.answers[sample] = rng.choice(study.CLASSES)
        answers = [{"id": sample, "label": label} for sample, label in self.answers.items()]
        study.write(site.files.queue / "answers.csv", answers)
        return site, site.answer(request)


@pytest.mark.parametrize("seed", study.quick_first(range(3)))
@pytest.mark.parametrize("head", ["edl", "analytic"])
def test_a_real_centre_keeps_to_it_in_every_set_that_it_sums(tmp_path, head, seed):
    centre, rng = Centre(tmp_path, {"model.head": head, "query.audit": 9}), np.random.default_rng(seed)
    sent, erased, waited = [], set(), 0
    for cycle in range(1, 9):
        site, reply = centre.cycle(cycle, 20 if cycle == 1 else int(rng.choice([1, 2, 7, 12])), rng)
        labels = site.labels(cycle)
        sets = {name: getattr(labels, name) for name in ("training", "validation", "everything", "audit")}
        sets = {name: set(zip(s.samples.ids, s.targets.tolist(), strict=True)) for name, s in sets.items()}
        unlabelled = {"pool": site.summed_pool(cycle), "test": site.scored.test, "probe": site.probed}
        sets |= {name: {(sample, None) for sample in s.ids} for name, s in unlabelled.items()}
        assert not erased & {sample for each in sets.values() for sample, _ in each}
        assert reply.labels + reply.audit + reply.held_back == len(centre.answers)
        sent.append(sets)
        waited += reply.held_back
        for ids in labels.everything.samples.ids, site.data.test.ids, labels.unasked.ids:
            if rng.random() < 0.3:
                erased.add(sample := str(rng.choice(ids)))
                erasure.erase(centre.state, sample, None)
        centre.rows += [centre.later.pop() for _ in range(rng.choice([0, 1, 9])) if centre.later]

    def patients(change):
        return len({centre.patient[sample] for sample, _ in change})

    assert erased
    assert waited
    assert all(sent[0][name] for name in ("training", "audit", "pool", "test", "probe"))
    assert len(sent[-1]["everything"]) > len(sent[0]["everything"])
    for then, now in itertools.combinations([{name: set() for name in sent[0]}, *sent], 2):
        for name in now:
            assert patients(then[name] ^ now[name]) not in range(1, 5), name
        for kind in range(3) if head == "analytic" else ():
            assert patients({pair for pair in then["training"] ^ now["training"] if pair[1] == kind}) != 1
