"""`feal predict` and `feal export` use a finished model."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feal.cli import display
from feal.cli.options import Folder
from feal.progress import Event, Progress

if TYPE_CHECKING:
    from feal.api.prediction import Model

Backbone = Annotated[str | None, Option(metavar="FILE.py:FUNCTION", help="If the run used a plug-in.")]
Head = Annotated[str | None, Option(metavar="FILE.py:CLASS", help="Likewise.")]
Site = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Use this site's prediction sets and personal model. A centre gives its state folder.",
    ),
]


def predict(
    folder: Folder,
    source: Annotated[Path, Argument(metavar="INPUT")],
    out: Annotated[
        Path, Option(metavar="FILE", help="The CSV file to write. Masks go in a folder beside it.")
    ],
    backbone: Backbone = None,
    head: Head = None,
    site: Site = None,
) -> None:
    """Apply the final model of the run in DIR to a file, a folder, a manifest or a table."""
    from feal.api import prediction_files

    with display.watching() as progress:
        model = _loaded(folder, progress, backbone=backbone, head=head, site=site)
        if model.about_sets:
            progress(Event(text=model.about_sets))
        print(prediction_files.write(model, source, out, progress))


def export(
    folder: Folder,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The model card goes beside it, as FILE.md.")],
    backbone: Backbone = None,
    head: Head = None,
    site: Site = None,
) -> None:
    """Write the final model of the run in DIR as one ONNX file, which runs without feal."""
    from feal.api import export

    with display.watching() as progress:
        model = _loaded(folder, progress, backbone=backbone, head=head, site=site, device="cpu")
        print(f"Wrote {out} and {export.write(model, folder.expanduser(), out, site)}.")


def _loaded(folder: Path, progress: Progress, **options: Any) -> "Model":
    from feal.api import prediction

    with warnings.catch_warnings(record=True) as notes:
        model = prediction.load(folder, **options)
    for note in notes:
        progress(Event(text=f"Warning: {note.message}"))
    return model
