"""The files that a site hands to its annotators."""

import json
from pathlib import Path
from typing import NamedTuple

from feal.annotation import label_studio
from feal.schema import Schema
from feal.storage import store

PROBLEMS = "problems.txt"

_README = """\
This folder is the queue of samples to annotate.

IN A SPREADSHEET
Open cycle-N.csv and fill in the column `label`. Save it in this folder, as CSV or .xlsx.
{labels}
Write `{skip}` for a sample that cannot be labelled. It will not be asked for again.
Leave the column `ticket` as it is: it names the sample, whatever a spreadsheet does to the id.
You may sort the rows, add columns, and answer some rows now and the others later.

IN LABEL STUDIO
Make a project with label-studio.xml as its labelling interface, and import cycle-N.tasks.json.
To show images or play recordings, start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and
LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=/ and add the data's folder to the project as local storage,
without syncing it.
{export}

TO CORRECT A LABEL
Change it in the file where you gave it, or add a file with the columns `id` and `label`.

THEN
Run the same command again. Any answer that was refused is explained in {problems}, and the others are kept.
"""


class Question(NamedTuple):
    """A row of the queue."""

    id: str
    label: str
    path: str | None
    uncertainty: float | None
    ticket: str


def table_file(folder: Path, cycle: int) -> Path:
    return folder / f"cycle-{cycle}.csv"


def post(folder: Path, cycle: int, questions: list[Question], schema: Schema, skip: str) -> None:
    """Write what is not there yet. The table comes last, so where it exists the rest does."""
    tasks = [label_studio.task(q.id, q.ticket, q.path, q.uncertainty) for q in questions]
    texts = {
        "README.txt": _readme(schema, skip),
        "label-studio.xml": label_studio.configuration(schema, label_studio.medium(questions[0].path), skip),
        f"cycle-{cycle}.tasks.json": json.dumps(tasks, indent=1, ensure_ascii=False),
    }
    for name, text in texts.items():
        if not (folder / name).exists():
            store.write_bytes(folder / name, text.encode())
    store.write_csv(table_file(folder, cycle), Question._fields, questions)


def report(folder: Path, problems: list[str]) -> None:
    if problems:
        # A cell may hold a line break or a terminal's escape code, and these lines are printed.
        lines = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in problem) for problem in problems)
        store.write_bytes(folder / PROBLEMS, "".join(f"{line}\n" for line in lines).encode())
    else:
        (folder / PROBLEMS).unlink(missing_ok=True)


def _readme(schema: Schema, skip: str) -> str:
    if schema.task == "classification":
        labels = "The classes are:\n" + "\n".join(f"    {name}" for name in schema.classes)
        export = "Export as JSON, JSON-MIN or CSV, and put the export in this folder."
    else:
        values = zip(schema.mask_values, schema.classes, strict=True)
        labels = (
            "The label is the path of the mask's file, from this folder. Or leave it empty, and save the\n"
            "mask in a folder `masks` here, named after its ticket. A slice's id ends in # and its number\n"
            "from 0, and its mask is a NIfTI file of the whole volume. A mask's values are:\n"
        ) + "\n".join(f"    {same[0]} for {name}" for same, name in values)
        export = "Export the brush labels as PNG, and hand in each sample's mask as above."
    return _README.format(labels=labels, export=export, skip=skip, problems=PROBLEMS)
