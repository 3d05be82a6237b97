import csv
import errno
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from feal.errors import FealError, InputError
from feal.storage import store

TEXT = st.text("='+-@\t\r\n\",1.e aé/\\", max_size=6)


def test_a_full_disk_leaves_the_old_file_and_no_scratch(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store.write_bytes(file := tmp_path / "labels.csv", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FealError, match=f"Could not write {file}: No space left"):
        store.write_bytes(file, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_only_our_own_scratch_files_are_swept(tmp_path):
    for name in (f"deep/.{'3f' * 16}.partial", "deep/.notes.partial"):
        store.write_bytes(tmp_path / name, b"")
    store.sweep(tmp_path)
    assert [path.name for path in (tmp_path / "deep").iterdir()] == [".notes.partial"]


def test_arrays_keep_their_values_shapes_and_types(tmp_path):
    arrays = {"turned": np.arange(6.0).reshape(2, 3).T, "step": np.array(3), "none": np.empty((0, 2), bool)}
    store.write_arrays(tmp_path / "a", arrays, {"name": "é"})
    read, header = store.read_arrays(tmp_path / "a")
    assert (read.keys(), header) == (arrays.keys(), {"name": "é"})
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)


@pytest.mark.parametrize(
    ("write", "read"), [(store.write_arrays, store.read_arrays), (store.write_json, store.read_json)]
)
def test_a_file_cut_at_any_byte_or_pickled_is_damaged(write, read, tmp_path):
    write(file := tmp_path / "state", {"é": np.arange(3) if write is store.write_arrays else [1, 2]})
    whole = file.read_bytes()
    for content in (*(whole[:length] for length in range(len(whole))), pickle.dumps({"format": 1})):
        file.write_bytes(content)
        with pytest.raises(store.DamagedFile, match=f"{file} is damaged"):
            read(file)


@pytest.mark.parametrize(
    ("content", "error", "said"),
    [('{"format": 99}', InputError, "Upgrade feal"), ("[1]", store.DamagedFile, "not written by feal")],
)
def test_another_format_is_refused(content, error, said, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(error, match=said):
        store.read_json(tmp_path / "a.json")


@given(st.lists(TEXT, min_size=2, max_size=20))
@example(["=1+1", "'=1+1", "-1", "'-1", "@x", "a\r=1+1", "-1\n"])
def test_no_cell_is_a_formula_and_every_cell_comes_back(tmp_path_factory, texts):
    file = tmp_path_factory.getbasetemp() / "cells.csv"
    store.write_csv(file, texts, [texts])
    with file.open(newline="", encoding="utf-8") as opened:
        header, row = csv.reader(opened)
    assert header == row
    assert list(map(store.unguard, row)) == texts
    for cell in row:
        if cell.startswith(("=", "+", "-", "@", "\t", "\r")):
            float(cell)


@given(
    st.sets(TEXT | st.sampled_from(["..", "../x", "CON", "nul.txt", "é" * 200, "a/b", "a_b"]), max_size=20)
)
def test_folder_names_are_harmless_and_distinct(texts):
    names = set(map(store.folder_name, texts))
    assert len(names) == len(texts)
    for name in names:
        assert 0 < len(name.encode()) < 255
        assert not set(name) & set('/\\:"\t\r\n')
        assert name == name.strip(". ")
        assert name.partition(".")[0].upper() not in ("CON", "NUL")


def test_a_folder_is_held_until_its_holder_dies(tmp_path):
    hold = (
        "import sys, pathlib, feal.storage.store as s\n"
        "with s.exclusive(pathlib.Path(sys.argv[1])): input('held\\n')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", hold, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(InputError, match="Another process"), store.exclusive(tmp_path):
            pass
        holder.kill()
        holder.wait()
    with store.exclusive(tmp_path):
        pass
