import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feal import data
from feal.config import DataConfig
from feal.data import cache
from feal.errors import FealError


@pytest.fixture
def folder(save, tmp_path, monkeypatch):
    monkeypatch.setenv("FEAL_CACHE", str(tmp_path / "cache"))
    for i in range(40):
        save(f"set/{i % 2}/{i}.png", i)
    return tmp_path / "set"


def decoded(source, **settings):
    steps = []
    data.load(DataConfig(source=str(source), **settings), lambda done, total: steps.append(done))
    return len(steps)


def test_files_are_decoded_again_only_when_they_or_their_size_change(folder, save):
    assert [decoded(folder), decoded(folder), decoded(folder, split="none", sites=2)] == [40, 0, 0]
    assert [decoded(folder, image_size=16), decoded(folder)] == [40, 0]
    save("set/0/0.png", 99)
    assert [decoded(folder), decoded(folder)] == [40, 0]
    assert len(list(cache.root().rglob("inputs"))) == 2


@pytest.mark.parametrize("name", ["inputs", "entry.json"])
def test_a_damaged_entry_is_made_anew(folder, name):
    decoded(folder)
    next(cache.root().rglob("inputs")).with_name(name).write_bytes(b"{")
    assert decoded(folder) == 40


def test_the_fingerprint_follows_content_and_not_place(folder, save, whole, tmp_path):
    before = whole(folder).site.fingerprint
    assert whole(shutil.copytree(folder, tmp_path / "moved")).site.fingerprint == before
    save("set/0/0.png", 99)
    assert whole(folder).site.fingerprint != before


def test_of_many_askers_one_builds(folder):
    builds = []

    def build(writer):
        builds.append(writer.append("a", np.arange(2)))
        time.sleep(0.05)
        writer.append("a", np.arange(2, 4))
        return {}

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: cache.entry("subject", "v", build), range(4)))
    assert len(builds) == 1
    assert [entry.arrays["a"].tolist() for entry in entries] == [[0, 1, 2, 3]] * 4


def test_a_full_disk_leaves_nothing_behind(folder):
    def build(writer):
        writer.append("half", np.arange(2))
        raise OSError(28, "No space left on device")

    with pytest.raises(FealError, match=r"No space left.*FEAL_CACHE"):
        cache.entry("subject", "v", build)
    assert not list(cache.root().rglob("half"))
