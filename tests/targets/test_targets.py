"""What every registered kind of target must hold to."""

import subprocess
import sys

import numpy as np
import pytest

from feal.metrics import Scorer
from feal.schema import Schema
from feal.targets import TARGETS, score_kind, target_for


@pytest.fixture(params=TARGETS)
def target(request):
    values = [["0"], ["1"], ["2"]] if TARGETS[request.param].per_pixel else []
    form = {"modality": "image", "shape": (1, 4, 4), "classes": ["low", "mid", "high"], "mask_values": values}
    return target_for(Schema(task=request.param, **form))


def sure_of(target):
    """α that is all but certain of some made-up targets, and those targets."""
    alpha, targets = target.blank(6)
    np.put_along_axis(alpha, targets[:, None], 1000, axis=1)
    return alpha, targets


def test_a_sure_model_decides_for_the_truth_and_has_a_perfect_headline(target):
    (alpha, targets), scorer = sure_of(target), Scorer(target.metrics())
    scorer.add(alpha, targets, np.ones(len(alpha), bool))
    scores = {name: v for m in target.metrics() for name, v in m.value(scorer.total, scorer.total).items()}

    np.testing.assert_array_equal(target.decide(alpha), targets)
    assert scores[target.headline] == 1
    assert [name for name in scores if score_kind(name).title == name] == []


def test_the_truth_validates_better_than_its_reverse(target):
    alpha, targets = sure_of(target)
    tallies = (target.validation_tally(each, targets, target.headline) for each in (alpha, alpha[:, ::-1]))
    right, wrong = (target.validation_score(tally, target.headline) for tally in tallies)
    assert right == 1 > wrong


def test_every_option_is_explained_and_is_read_back_as_it_was_offered(target):
    assert target.options
    for option in target.options:
        assert option in target.instructions
        assert target.coding.text(target.coding.target(option.upper())) == option


def test_the_report_the_status_the_page_and_the_data_need_no_torch():
    modules = "feal.report.benchmark_page, feal.report.status, feal.web.server, feal.data"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
