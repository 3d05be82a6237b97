"""The speed benchmark at its tiny size: both sides must do the same work. No time is asserted."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow
SPEED = Path(__file__).parents[2] / "experiments" / "speed"


def speed(*words):
    done = subprocess.run([sys.executable, SPEED, *words, "--quick"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return " ".join(done.stdout.split())


@pytest.fixture
def pictures(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(64, 16, 16, 3), dtype="u1")):
        (folder := tmp_path / f"class-{index % 2}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return tmp_path


def test_the_baselines_choose_the_same_samples_and_take_the_same_steps(pictures):
    output = speed("select", "run", "protocol", "--data", pictures)
    assert "same images yes" in output
    assert "same samples yes" in output
    assert "same number of steps yes" in output


@pytest.mark.exhaustive
def test_the_parts_on_annotation_reach_a_queue_and_save_answers(pictures):
    options = "--set", "query.budget=4", "--against", SPEED.parents[1]
    assert "samples that both queued 8 of 8" in speed("first-queue", "--data", pictures, *options)
    assert speed("answer").count(" times") == 4


@pytest.mark.exhaustive
def test_the_other_parts_run_at_the_sizes_that_they_state():
    output = speed("flower", "workers", "pool", "sites", "million", "wide", "classes", "trial", "cycles")
    assert output.count("same metrics yes") == 2
    for size in (
        "2,000 rows, 4 sites, 160 labels",
        "500 rows, 10 sites, 400 labels",
        "1,000 rows, 1 sites, 40",
        "150 rows, 3 sites, 120 labels",
        "200 rows, 4 sites, 100 labels",
        "10 bare steps",
    ):
        assert size in output
