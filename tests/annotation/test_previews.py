"""What previews keep of each kind of sample, against nibabel, pydicom and phantoms whose sides are known."""

import io
import itertools
from types import SimpleNamespace
from xml.etree import ElementTree

import nibabel
import numpy as np
import pandas as pd
import phantoms
import pydicom
import pytest
import soundfile
from PIL import Image

from feal import data
from feal.annotation import previews
from feal.annotation.masks import MaskStore
from feal.annotation.previews import Preview, PreviewStore
from feal.config import DataConfig
from feal.data.media import images
from feal.schema import agree
from feal.storage import store
from feal.storage.folders import Holds, SiteFolder
from feal.web import thumbnails

MASKS = {"task": "segmentation"}
AXES = [axis * sign for axis in np.eye(3, dtype=int) for sign in (1, -1)]
PLANES = [(a.tolist(), b.tolist()) for a, b in itertools.product(AXES, AXES) if not a @ b]


@pytest.fixture
def queued(tmp_path):
    """Makes the previews of a whole source, or of a list of files."""

    def make(source, before=lambda: None, **settings):
        if isinstance(source, list):
            pd.DataFrame({"path": source}).to_csv(source := tmp_path / "files.csv", index=False)
        settings = {"classes": ["a", "b"], "sites": 1, "site": "none", "split": "none", "test": 0} | settings
        config = DataConfig(source=str(source), **settings)
        (site,) = data.federate(data.load(config), config, 0).values()
        before()
        folder, rows = SiteFolder(tmp_path / "site"), np.arange(len(site.pool))[::-1]
        tickets = [f"{row:012}".translate(str.maketrans("0123456789", "abcdefghij")) for row in rows]
        cards = PreviewStore(folder).make_all(site, rows, tickets)[::-1]
        stored = {file for file in folder.path.rglob("*") if file.is_file()}
        assert stored == set(folder.holding(Holds.ONE_SAMPLE))
        cards = [Preview.model_validate_json(card.model_dump_json()) for card in cards]
        masks = MaskStore(folder, agree({"a": site.summary()}))
        return SimpleNamespace(
            cards=cards, kept=PreviewStore(folder), paths=site.pool.paths, masks=masks, at=folder.path
        )

    return make


def values(found, card, channel=0):
    return np.stack([found.kept.slice(card, channel, index) for index in range(card.slices or 1)])


def assert_upright(found, card):
    """The mark lies by the letters of its sides, and the sides are where radiologists have them."""
    marked = images.turned(values(found, card), card.pose.turn) == phantoms.MARK
    _, row, column = np.argwhere(marked).mean(axis=0) / marked.shape
    left, right, top, bottom = card.pose.sides
    assert {right if column > 0.5 else left, bottom if row > 0.5 else top} < phantoms.MARKED_SIDES
    assert card.pose.sides in ("RLAP", "RLSI", "APSI")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spacing", "sides", "aspect"),
    [((1, 1.25, 1.25), "RLAP", 1.25), ((1, 4, 2), "RLSI", 2), ((4, 2, 1), "APSI", 0.5)],
)
def test_a_volume_is_upright_and_its_mask_on_its_grid_however_it_is_stored(
    queued, tmp_path, spacing, sides, aspect
):
    codes = [code for axes in itertools.permutations(("LR", "PA", "IS")) for code in itertools.product(*axes)]
    files = [phantoms.nifti(tmp_path / f"{''.join(code)}.nii", code, spacing=spacing) for code in codes]
    found = queued(files, unit="volume", **MASKS)
    assert len(found.cards) == 48
    for card, path in zip(found.cards, found.paths, strict=True):
        assert (card.pose.sides, card.pose.aspect, card.channels[0].is_ct) == (sides, aspect, True)
        assert_upright(found, card)
        mask = nibabel.load(
            found.at / found.masks.drawn((values(found, card) == phantoms.MARK).astype(np.uint8), path)
        )
        np.testing.assert_array_equal(mask.affine, nibabel.load(path).affine)
        np.testing.assert_array_equal(mask.get_fdata() > 0, nibabel.load(path).get_fdata() == phantoms.MARK)


@pytest.mark.slow
def test_a_series_is_upright_in_every_plane(queued, tmp_path):
    folders = [
        phantoms.slices(tmp_path / f"s{i}", *plane, count=6)[0].parent for i, plane in enumerate(PLANES)
    ]
    found = queued(folders, unit="volume")
    for card in found.cards:
        assert_upright(found, card)
        assert set(np.unique(values(found, card))) == {phantoms.AIR, phantoms.WATER, phantoms.MARK}
        assert card.pose.aspect == pytest.approx(0.5 / 0.75 if card.picture == (20, 16) else 0.75 / 0.5)


@pytest.mark.parametrize("settings", [{}, MASKS])
def test_a_lone_slice_is_turned_upright_and_kept_on_its_own_grid(queued, tmp_path, settings):
    found = queued(
        [phantoms.slices(tmp_path / f"s{i}", *plane)[0] for i, plane in enumerate(PLANES)], **settings
    )
    assert {card.pose.turn for card in found.cards} == set(range(1, 9))
    for card, path in zip(found.cards, found.paths, strict=True):
        assert_upright(found, card)
        file = pydicom.dcmread(path)
        np.testing.assert_array_equal(
            values(found, card)[0], pydicom.pixels.apply_modality_lut(file.pixel_array, file)
        )


def test_each_slice_of_a_volume_has_its_own_values_and_mask(queued, tmp_path):
    scan = phantoms.nifti(tmp_path / "scan.nii", "LPI")
    found, upright = queued([scan], **MASKS), nibabel.as_closest_canonical(nibabel.load(scan)).get_fdata()
    for index, card in enumerate(found.cards):
        np.testing.assert_array_equal(values(found, card)[0], upright[::-1, ::-1, index].T)
    drawn = (values(found, card := found.cards[9])[0] == phantoms.MARK).astype(np.uint8)
    assert_upright(found, card)
    np.testing.assert_array_equal(found.masks.read(found.masks.drawn(drawn, str(scan)), card.id), drawn)


def test_no_side_is_named_that_the_file_does_not_tell(queued, tmp_path):
    voxels = np.random.default_rng(0).normal(size=(8, 8, 4, 2)).astype(np.float32)
    for name, affine in {"none": None, "identity": np.eye(4)}.items():
        nibabel.save(nibabel.Nifti1Image(voxels, affine), tmp_path / f"{name}.nii")
    found = queued([tmp_path / "none.nii", tmp_path / "identity.nii"], unit="volume")
    for card in found.cards:
        assert (card.pose.sides, card.channels[1].is_ct) == ("", False)
        np.testing.assert_array_equal(np.sort(values(found, card, 1), None), np.sort(voxels[..., 1], None))


def test_a_radiograph_has_its_own_values_window_proportions_and_letters(queued, tmp_path):
    stored = np.random.default_rng(0).integers(0, 60_000, (12, 10), np.uint16)
    header = {
        "Modality": "DX",
        "WindowCenter": [900, 5],
        "WindowWidth": [400, 5],
        "ImagerPixelSpacing": [0.2, 0.1],
    }
    said = {"RLSI": ["L", "F"], "LRSI": ["R", "F"], "PASI": ["A", "FR"], "": ["L", "R"]}
    files = [
        phantoms.dicom(
            tmp_path / f"x{sides}.dcm", stored + i, "MONOCHROME1", PatientOrientation=letters, **header
        )
        for i, (sides, letters) in enumerate(said.items())
    ]
    found = queued([*files, phantoms.dicom(tmp_path / "bare.dcm", stored + 9, Modality="DX")])
    assert [card.pose.sides for card in found.cards] == [*said, ""]
    (channel,) = (card := found.cards[0]).channels
    assert (channel.window, channel.inverted, channel.is_ct, card.pose.aspect) == (
        (700, 1100),
        True,
        False,
        2,
    )
    np.testing.assert_array_equal(values(found, card)[0], stored)


def test_real_scans_have_their_files_values(queued, shared):
    found = queued(sorted(shared.glob("data/ct_dicom/dicom_dir/*"))[:3], **MASKS)
    for card, file in zip(found.cards, map(pydicom.dcmread, found.paths), strict=True):
        units = pydicom.pixels.apply_modality_lut(file.pixel_array, file)
        np.testing.assert_array_equal(values(found, card)[0].clip(-1024), units.clip(-1024))


def test_a_large_image_is_shrunk_unless_it_is_drawn_on(queued, tmp_path, monkeypatch):
    ramp = np.arange(1700 * 30, dtype=np.uint16).reshape(30, 1700)
    Image.fromarray(ramp).save(deep := tmp_path / "deep.png")
    Image.fromarray((ramp % 256).astype(np.uint8)).save(photo := tmp_path / "photo.jpg")
    assert [card.picture for card in queued([deep, photo]).cards] == [(28, 1600)] * 2
    found = queued([deep, photo], **MASKS)
    np.testing.assert_array_equal(values(found, found.cards[0])[0], ramp)
    np.testing.assert_allclose(
        Image.open(found.kept.picture(found.cards[1])), np.array(Image.open(photo), int), atol=8
    )

    monkeypatch.setattr(previews, "MOST_PIXELS", 30 * 1700 // 4)
    found = queued([deep, photo], **MASKS)
    assert found.cards[1].grid == (15, 850)
    drawn = np.eye(15, 850, dtype=np.uint8)
    kept = Image.open(found.at / found.masks.drawn(drawn, str(photo)))
    np.testing.assert_array_equal(kept, 255 * drawn.repeat(2, 0).repeat(2, 1))


def test_a_volume_that_format_2_queued_is_shown(tmp_path):
    slices, kept = np.arange(24, dtype=np.uint8).reshape(2, 3, 4), PreviewStore(SiteFolder(tmp_path))
    store.write_arrays(SiteFolder(tmp_path).slices("a" * 12), {"slices": slices})
    card = Preview.model_validate({"ticket": "a" * 12, "id": "scan", "picture": [3, 4], "slices": 2})
    np.testing.assert_array_equal(kept.slice(card, 0, 1), slices[1])
    assert (card.channels[0].dtype, card.pose.sides) == ("uint8", "")
    assert Image.open(io.BytesIO(thumbnails.of(kept, card)[0])).size == (160, 120)


def test_a_signal_that_must_be_shortened_keeps_its_peaks(queued, tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "MOST_POINTS", 400)
    series = np.zeros((2, 2, 5003), np.float32)
    series[0, 0, 7::500], series[0, 1, -1] = 1, -1
    np.savez(tmp_path / "long.npz", signals=series, labels=["a", "b"])
    found = queued(tmp_path / "long.npz")
    kept = found.kept.signal(card := found.cards[0])
    assert (card.points, kept.shape, kept.sum(axis=1).tolist()) == ((2, 5003), (2, 200), [10, -1])


ROW = {"id": "007", "weight": "1,50", "Seen": "2024-03-01", "age": "123456789", "Patient name": "Ada King"}
ROW |= {"note": "<b>pain</b>\x07", "label": "a", "biopsy": "a", "dx": "a", "blood": "NA"}


@pytest.fixture
def table(tmp_path):
    rows = pd.DataFrame([ROW, ROW | {"id": "008", "weight": "2,25", "blood": "1"}])
    rows.to_csv(tmp_path / "rows.csv", sep=";", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"ignore": ["biopsy", "dx"]}, ["id", "weight", "Seen", "age", "note", "blood"]),
        ({"features": ["age", "weight"]}, ["id", "weight", "age"]),
        ({"label": "none", "ignore": ["biopsy", "dx"]}, ["id", "weight", "Seen", "age", "note", "blood"]),
    ],
)
def test_a_row_is_as_its_file_has_it_without_labels_names_or_what_is_left_out(queued, table, settings, shown):
    found = queued(table, **settings)
    assert found.cards[0].fields == [(name, ROW[name]) for name in shown]
    assert "1,50" in "".join(ElementTree.fromstring(thumbnails.of(found.kept, found.cards[0])[0]).itertext())


def test_a_table_that_changes_after_it_was_read_never_shows_another_row(queued, table):
    header, first, second = table.read_text().splitlines()
    found = queued(table, lambda: table.write_text(f"{header}\n{second}\n{first}\n"), features=["weight"])
    assert [card.fields for card in found.cards] == [[("weight", "1.5")], [("weight", "2.25")]]


def test_wide_rows_of_several_tables_keep_every_column(queued, tmp_path):
    names = [f"g{i}" for i in range(2100, 0, -1)]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 2100)).round(3), columns=names).astype(str)
    (tmp_path / "sites").mkdir()
    for site, part in {"north": rows[:2], "south": rows[2:]}.items():
        part.to_csv(tmp_path / f"sites/{site}.csv", index=False)
    found = queued(tmp_path / "sites")
    assert [found.kept.fields(card) for card in found.cards] == [
        list(row.items()) for _, row in rows.iterrows()
    ]
    assert len(found.cards[0].model_dump_json()) < 1000


def test_a_spectrogram_covers_its_whole_span_with_high_notes_on_top(queued, tmp_path):
    pitch = np.repeat([1500, 200, 1500, 200], 4000)
    soundfile.write(tmp_path / "a.wav", np.sin(2 * np.pi * pitch * np.arange(16_000) / 4000), 4000)
    (tmp_path / "spans.csv").write_text("path,start,end\na.wav,1,3\na.wav,3,3.01\n")
    found = queued(tmp_path / "spans.csv", clip_seconds=0.5)
    assert [card.span for card in found.cards] == [(1, 3), (3, 3.01)]
    loudest = np.array(Image.open(found.kept.picture(found.cards[0]))).argmax(axis=0)
    assert len(loudest) == 2 / 0.032 // 1 - 1
    assert loudest[:25].min() > 48 > 16 > loudest[-25:].max()
