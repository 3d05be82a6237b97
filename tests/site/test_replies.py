"""Every reply leaves a site by one path, which checks its layout."""

import numpy as np
import pytest
from faults import study

import feal
from feal.federation import messages
from feal.site import replies
from feal.training import rounds


@pytest.fixture
def source(tmp_path):
    return study.write(tmp_path / "data.csv", study.rows())


def test_a_step_sees_every_reply_that_the_server_gets_of_all_six_kinds(source, tmp_path, monkeypatch):
    passed, received = [], []
    monkeypatch.setattr(
        replies, "STEPS", [*replies.STEPS, lambda _, __, reply: passed.append(reply) or reply]
    )

    def listen(name, site, request):
        received.append(site.handle(request))
        return received[-1]

    study.run_through(listen, study.experiment(source, {"query.allocation": "adaptive"}), tmp_path / "run")
    unlabelled = study.write(tmp_path / "new.csv", [row | {"label": ""} for row in study.rows(test=0)])
    human = study.experiment(unlabelled, {"query.oracle": "human", "data.classes": study.CLASSES})
    with pytest.raises(feal.WaitingForLabels):
        study.run_through(listen, human, tmp_path / "human")
    received.append(replies.respond(messages.Describe(), (tmp_path / "missing").open))

    assert list(map(id, passed)) == list(map(id, received))
    kinds = {type(reply).__name__ for reply in passed}
    assert kinds == {"Description", "Surveyed", "Acquired", "Waiting", "Computed", "Failure"}


def test_a_value_for_each_sample_never_leaves_the_site(source, tmp_path, monkeypatch):
    honest, sent = rounds.LocalUpdate.at_site, []

    def careless(self, site, request):
        return honest(self, site, request) | {"losses": np.ones(len(site.data.pool))}

    def listen(name, site, request):
        sent.extend((reply := site.handle(request)).arrays)
        return reply

    monkeypatch.setattr(rounds.LocalUpdate, "at_site", careless)
    with pytest.raises(
        feal.FealError, match="kept its reply back, since the reply has an unknown array losses"
    ):
        study.run_through(listen, study.experiment(source), tmp_path / "run")
    assert sent == []


def test_a_step_that_refuses_gives_a_failure_which_the_later_steps_see(monkeypatch):
    def refuse(site, request, reply):
        raise feal.InputError("No consent.")

    seen = []
    monkeypatch.setattr(replies, "STEPS", [refuse, lambda _, __, reply: seen.append(reply) or reply])
    reply = replies.respond(messages.Describe(), lambda: 1 / 0)
    assert seen == [reply] == [messages.Failure(reason="No consent.", bad_input=True)]
