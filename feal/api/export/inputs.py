"""An exported model's input is described in the file's metadata, and prepared by recipes that read it."""

from importlib import resources
from typing import Any

from feal.data.media.dicom import CT_WINDOW
from feal.data.media.placement import is_padded
from feal.schema import USUAL_LEVELS
from feal.schema.geometry import Row
from feal.storage.records import ModelRecord

_FORMS = {
    "image": "float32 (batch, channels, height, width): 0 is black and 1 is white",
    "volume": "float32 (batch, channels, slices, height, width): 0 is black and 1 is white",
    "audio": "float32 (batch, 1, mels, frames): the 80 dB below a mel spectrogram's peak, from 0 to 1",
    "signal": "float32 (batch, channels, length): values in their own units",
    "table": "float32 (batch, columns): numbers in their own units, a category as its place in the column's "
    "list from 0, and NaN where a value is missing",
}
_RECIPES = {"image": "image", "volume": "nifti", "audio": "audio", "signal": "signal", "table": "table"}
_EXAMPLES = {
    "image": '"sample.png"',
    "nifti": '"scan.nii.gz"',
    "audio": '"recording.wav"',
    "signal": "values",
    "table": 'pd.read_csv("rows.csv")',
}
BLACK_AND_WHITE = """\
Images of 8 bits are used as they are. `black_and_white` gives the values that become 0 and 1 in all others:
in images of unsigned 16 bits, in other images (null if the model saw none), in NIfTI scans (null for each
scan's 0.5th and 99.5th percentiles), and in DICOM CT, in Hounsfield units. Other DICOM is rescaled by its
slope and intercept, and takes the values for scans. Where those are null, a series takes its percentiles, and
a single image its header's window or look-up table, or else its range. MONOCHROME1 is then inverted."""

PADDED = """\
A sample keeps its proportions. It is resized to fit the input, and lies in its middle, on black."""
SPACING = """\
A scan is resampled so that its voxels are `spacing` apart, and is shrunk further only if it would not fit."""
WINDOWS = """\
One intensity rule holds for every file format. For each channel, `windows` gives the true values that become
0 and 1, which for CT are Hounsfield units. Where it gives null, 0 and 1 lie four standard deviations below
and above the scan's own mean, and the padding is 0.5. Values beyond are clipped."""


def describe(record: ModelRecord) -> dict[str, Any]:
    schema, data = record.agreed, record.experiment.data
    given = schema.sample_geometry
    about: dict[str, Any] = {
        "input": _FORMS[given.modality],
        "shape": [len(schema.columns)] if isinstance(given, Row) else list(given.shape),
        "classes": schema.classes,
    }
    if given.has_pixels:
        about |= _placing(record)
    if given.has_pixels and "windows" not in about:
        found = None if schema.intensity in USUAL_LEVELS else schema.intensity
        about["black_and_white"] = {
            "uint16": data.intensity or found or (0, 2**data.bit_depth - 1),
            "other": data.intensity or schema.intensity,
            "scans": data.intensity,
            "dicom_ct": data.intensity or CT_WINDOW,
        }
    elif schema.sound:
        about["sound"] = schema.sound.model_dump()
    elif not given.has_pixels:
        about["missing"] = data.missing
    if isinstance(given, Row):
        about["columns"] = [{"name": c.title, "categories": c.categories} for c in schema.columns]
    return about | ({"mask_values": schema.mask_values} if schema.mask_values else {})


def _placing(record: ModelRecord) -> dict[str, Any]:
    data, plan = record.experiment.data, record.agreed.plan
    about: dict[str, Any] = {"padded": is_padded(data, plan)}
    if plan and plan.spacing:
        about |= {"spacing": plan.spacing, "spacing_in": "mm" if plan.in_millimetres else "voxels"}
    return about | ({"windows": plan.windows} if plan and plan.windows else {})


def notes(about: dict[str, Any]) -> list[str]:
    """Explain the keys that this description has."""
    said = {"padded": PADDED, "spacing": SPACING, "windows": WINDOWS, "black_and_white": BLACK_AND_WHITE}
    return [text for key, text in said.items() if about.get(key)]


def programs(record: ModelRecord) -> dict[str, str]:
    """Give each recipe that suits the model, by an example of its call. Grey images may be slices."""
    given = record.agreed.sample_geometry
    names = [_RECIPES[given.modality], *["nifti"] * (given.is_flat and not given.is_colour)]
    folder = resources.files("feal.api.export.recipes")
    if (plan := record.agreed.plan) and plan.windows:
        return {f"from_nifti(about, {_EXAMPLES['nifti']})": (folder / "scan.py").read_text("utf-8")}
    return {f"from_{n}(about, {_EXAMPLES[n]})": (folder / f"{n}.py").read_text("utf-8") for n in names}
