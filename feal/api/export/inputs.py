"""An exported model's input is described in the file's metadata, and prepared by recipes that read it."""

from importlib import resources
from typing import Any

from feal.data.media.dicom import CT_WINDOW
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


def describe(record: ModelRecord) -> dict[str, Any]:
    schema, data = record.agreed, record.experiment.data
    given = schema.sample_geometry
    about: dict[str, Any] = {
        "input": _FORMS[given.modality],
        "shape": [len(schema.columns)] if isinstance(given, Row) else list(given.shape),
        "classes": schema.classes,
    }
    if given.has_pixels:
        found = None if schema.intensity in USUAL_LEVELS else schema.intensity
        about["black_and_white"] = {
            "uint16": data.intensity or found or (0, 2**data.bit_depth - 1),
            "other": data.intensity or schema.intensity,
            "scans": data.intensity,
            "dicom_ct": data.intensity or CT_WINDOW,
        }
    elif schema.sound:
        about["sound"] = schema.sound.model_dump()
    else:
        about["missing"] = data.missing
    if isinstance(given, Row):
        about["columns"] = [{"name": c.title, "categories": c.categories} for c in schema.columns]
    return about | ({"mask_values": schema.mask_values} if schema.mask_values else {})


def programs(record: ModelRecord) -> dict[str, str]:
    """Give each recipe that suits the model, by an example of its call. Grey images may be slices."""
    given = record.agreed.sample_geometry
    names = [_RECIPES[given.modality], *["nifti"] * (given.is_flat and not given.is_colour)]
    folder = resources.files("feal.api.export.recipes")
    return {f"from_{n}(about, {_EXAMPLES[n]})": (folder / f"{n}.py").read_text("utf-8") for n in names}
