"""This module reads public multi-centre data sets as published. docs/datasets.md shows each layout."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from feal.data import cache, files
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.layouts import folders, pairing, tabular
from feal.data.layouts.tabular import TableSource
from feal.data.media import decoding
from feal.data.sample_table import sample_table
from feal.data.tables import numbers
from feal.data.tables.reader import Table, read_table
from feal.data.tables.rows import FileRows
from feal.errors import InputError

HEART = re.compile(r"processed\.(\w+)\.data")
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label".split()  # noqa: SIM905
ISIC_CLASSES = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC")
ISIC_CENTRES = ("BCN", "HAM_vidir_molemax", "HAM_vidir_modern", "HAM_rosendahl", "MSK", "HAM_vienna_dias")
PROSTATE_SITES = {"BIDMC", "BMC", "HK", "I2CVB", "RUNMC", "UCL"}
ICBHI = re.compile(r"(\d{3})_\w{3}_[A-Z][a-z]_(?:sc|mc)_(\w+)")
ICBHI_LABELS = {("0", "0"): "none", ("1", "0"): "crackle", ("0", "1"): "wheeze", ("1", "1"): "crackle|wheeze"}
ICBHI_CLASSES = {("0", "0"): "normal", ("1", "0"): "crackle", ("0", "1"): "wheeze", ("1", "1"): "both"}


def by_table(folder: Path, request: ReadRequest) -> Dataset | None:
    """Read the data sets that are known by a table of theirs."""
    for name in ("train_test_split", "train_test_split.csv"):
        if (folder / name).is_file() and any(folder.glob("ISIC_2019_Training_Input*/")):
            return _isic(folder, read_table(folder / name), request)
    if (folder / "metadata.csv").is_file() and any(folder.glob("patches/patient_*_node_*")):
        return _camelyon(folder, read_table(folder / "metadata.csv"), request)
    is_labelled = (folder / "ISIC_2019_Training_GroundTruth.csv").is_file()
    if any(folder.glob("ISIC_2019_Training_Input*/")) and not request.like and not is_labelled:
        raise InputError(
            f"{folder} holds ISIC 2019. Put FLamby's file train_test_split beside the images' folder."
        )
    return None


def by_names(folder: Path, names: list[str], request: ReadRequest) -> Dataset | None:
    """Read the data sets that are known by the names of their files."""
    annotated = (folder / names[0]).with_suffix(".txt").is_file()
    if annotated and all(ICBHI.fullmatch(files.stem(name)) for name in names):
        return _icbhi(folder, names, request)
    if {name.split("/")[0] for name in names} == {"TrainDataset", "TestDataset"}:
        return _polyp(folder, names, request)
    parents = {(folder / name).parent.name for name in names}
    if parents <= PROSTATE_SITES and request.config.mask_values is None:
        # Two of the six centres mark the gland's zones apart, as 1 and 2.
        return folders.tree_of(folder, names, request).read(request.with_settings(mask_values=[0, [1, 2]]))
    return None


def heart_disease(paths: list[Path], request: ReadRequest) -> Dataset:
    sources = [
        TableSource(path.name.split(".")[1], files.Finder(path.parent), partial(_hospital, path), path)
        for path in paths
    ]
    coded = ["cp", "restecg", "slope", "thal"]
    request = request.with_settings(categorical=[*request.config.categorical, *coded])
    return tabular.read("heart disease", sources, list(map(str, paths)), cache.stamp(paths), request)


def _hospital(path: Path, _: int) -> Iterator[Table]:
    rows = dict(FileRows(path))
    for number, cells in rows.items():
        if len(cells) != len(HEART_COLUMNS) or not re.fullmatch(r"[0-4](\.0)?", cells[-1]):
            raise InputError(f"{path}, row {number} should hold 13 values and a diagnosis from 0 to 4.")
        cells[-1] = "disease" if float(cells[-1]) else "healthy"
        for place in map(HEART_COLUMNS.index, ("trestbps", "chol")):
            # No one's blood pressure or cholesterol is 0; some hospitals write it for "not measured".
            cells[place] = "" if cells[place] in ("0", "0.0") else cells[place]
    yield Table(str(path), HEART_COLUMNS, list(zip(*rows.values(), strict=True)), list(rows))


def _named(table: Table, column: str, names: tuple[str, ...]) -> list[str]:
    lookup, cells = {str(i): name for i, name in enumerate(names)}, table.column(column)
    if wrong := [i for i, cell in enumerate(cells) if cell not in lookup]:
        raise InputError(
            f"{table.where(wrong[0])}: '{column}' should be a number from 0 to {len(names) - 1}."
        )
    return [lookup[cell] for cell in cells]


def _isic(folder: Path, table: Table, request: ReadRequest) -> Dataset:
    # FLamby's smaller, colour-corrected copies sort after the originals, and are taken if they are there.
    pictures = max(folder.glob("ISIC_2019_Training_Input*/"))
    ids, lesions = table.column("image"), {}
    if (folder / "ISIC_2019_Training_Metadata.csv").is_file():
        metadata = read_table(folder / "ISIC_2019_Training_Metadata.csv")
        lesions = dict(zip(metadata.column("image"), metadata.column("lesion_id"), strict=True))
    samples = sample_table(
        id=ids,
        path=[str(pictures / f"{name}.jpg") for name in ids],
        label=_named(table, "target", ISIC_CLASSES),
        site=_named(table, "center", ISIC_CENTRES),
        split=table.column("fold"),
        group=[lesions.get(name, "") for name in ids],
        file=[table.source] * len(table),
        row=table.rows,
    )
    taken = {
        "label": "column 'target'",
        "site": "column 'center'",
        "split": "column 'fold'",
        "group": "lesions",
    }
    account = Account("of Fed-ISIC", taken, files=[str(folder / "ISIC_2019_Training_Metadata.csv")])
    return decoding.read("Fed-ISIC", samples, request, [], account)


def _camelyon(folder: Path, table: Table, request: ReadRequest) -> Dataset:
    patients = [patient.zfill(3) for patient in table.column("patient")]
    places = zip(patients, *map(table.column, ("node", "x_coord", "y_coord")), strict=True)
    ids = [
        f"patches/patient_{p}_node_{n}/patch_patient_{p}_node_{n}_x_{x}_y_{y}.png" for p, n, x, y in places
    ]
    samples = sample_table(
        id=ids,
        path=[f"{folder}/{name}" for name in ids],
        label=_named(table, "tumor", ("normal", "tumour")),
        site=_named(table, "center", tuple(f"hospital-{i}" for i in range(1, 6))),
        group=patients,
        file=[table.source] * len(table),
        row=table.rows,
    )
    taken = {"label": "column 'tumor'", "site": "column 'center'", "group": "column 'patient'"}
    return decoding.read("Fed-Camelyon", samples, request, [], Account("of Fed-Camelyon", taken))


def _polyp(folder: Path, names: list[str], request: ReadRequest) -> Dataset | None:
    """Read PraNet's release. Its training folder mixes two centres, and CVC-300 repeats CVC-ColonDB's."""
    if not any(name.startswith("TestDataset/Kvasir/") for name in names):
        return None
    distinct = [name for name in names if not name.startswith("TestDataset/CVC-300/")]
    pairs = pairing.pair(folder, distinct, request.config)

    def centre(name: str) -> str:
        if name.startswith("TestDataset/"):
            return name.split("/")[1]
        return "CVC-ClinicDB" if files.stem(name).isdigit() else "Kvasir"

    if pairs is None:
        return None
    tree = folders.Tree(folder, pairs, segmented=True, columns={"site": list(map(centre, pairs.masks))})
    caveat = (
        "The split leaks: three of Fed-Polyp's centres hold frames of videos, and do not say which frames "
        "belong together. Scores will flatter the model."
    )
    return replace(tree.read(request, "Fed-Polyp"), caveats=[caveat])


def _icbhi(folder: Path, names: list[str], request: ReadRequest) -> Dataset:
    official = next(folder.rglob("ICBHI_challenge_train_test.txt"), None)
    # The official list has the wrong device for one recording, so the device is left out of the match.
    sides = {cells[0].rpartition("_")[0]: cells[-1] for _, cells in FileRows(official)} if official else {}
    cycles, words = [], ICBHI_LABELS if request.multilabel else ICBHI_CLASSES
    for name in names:
        recording, notes = files.stem(name), (folder / name).with_suffix(".txt")
        patient, *_, device = recording.split("_")
        for i, (row, cells) in enumerate(FileRows(notes), 1):
            cells = " ".join(cells).split()
            times, wrong = numbers.parse(cells[:2], ".")
            label = words.get((cells[2], cells[3])) if len(cells) == 4 else None
            if wrong or not label or not 0 <= times[0] < times[1]:
                raise InputError(f"{notes}, row {row} should hold a start, an end, and 0 or 1 twice.")
            side = sides.get(recording.rpartition("_")[0], "")
            sample = f"{recording}#{i}", str(folder / name), label, device, patient, side
            cycles.append((*sample, *times, str(notes), row))
    if not cycles:
        raise InputError(f"The annotation files in {folder} list no breathing cycles.")
    roles = ("id", "path", "label", "site", "group", "split", "start", "end", "file", "row")
    samples = sample_table(**dict(zip(roles, zip(*cycles, strict=True), strict=True)))
    taken = {
        "label": "each recording's .txt file",
        "site": "devices",
        "split": "the official list",
        "group": "patients",
    }
    account = Account("of ICBHI's breathing cycles", taken, files=[str(official)] * bool(official))
    return decoding.read("ICBHI", samples, request, [], account)
