"""A site's queue is a folder of files. The site writes its questions there, and people add their answers."""

import json
from collections.abc import Callable, Collection, Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from feal.annotation import label_studio, spreadsheet
from feal.annotation.answers import Submission
from feal.annotation.spreadsheet import Spreadsheet
from feal.config.data import UNKNOWN
from feal.data import files
from feal.errors import InputError
from feal.schema import Schema
from feal.storage import outputs, records, store
from feal.storage.folders import SiteFolder
from feal.targets import target_for

MASKS = "masks"
_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")

_README = """\
This folder is the queue of samples to annotate.

IN THE BROWSER
Run `feal annotate` on the run's folder, and open the address that it prints.

IN A SPREADSHEET
Open cycle-N.csv and fill in the column `label`. Save it in this folder, as CSV or .xlsx.
{labels}
Write `{skip}` for a sample that cannot be labelled. It will not be asked for again.
Leave the column `ticket` as it is: it names the sample, whatever a spreadsheet does to the id.
If there is a column `row`, your table has changed, and that is where the sample stands in it now.
You may sort the rows, add columns, and answer some rows now and the others later.

IN LABEL STUDIO
Make a project with label-studio.xml as its labelling interface, and import cycle-N.tasks.json.
To show images or play recordings, start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and
LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=/ and add the data's folder to the project as local storage,
without syncing it. For recordings, add the folder `cards` beside this one instead.
{export}

TO CORRECT A LABEL
Change it in the browser, or in the file where you gave it, or add a file with the columns `id` and `label`.

SECOND READERS
Add a column `annotator`. Samples on which readers disagree are listed in review.csv, and are not trained on
until its column `label` is filled in.

THEN
Run the same command again. At a real centre, the study goes on by itself once every centre has answered.
Any answer that was refused is explained in {problems}, and the others are kept.
"""


class Question(NamedTuple):
    """A row of the queue."""

    id: str
    label: str
    path: str | None
    uncertainty: float | None
    ticket: str


class Dispute(NamedTuple):
    """A row of the review list."""

    id: str
    label: str
    path: str | None
    readings: str
    ticket: str


class Review(BaseModel):
    """The list of disputes as the run last wrote it, by which an edited one is known."""

    disputes: dict[str, str] = Field(default_factory=dict)
    """By ticket, who said what."""

    @classmethod
    def of(cls, folder: SiteFolder) -> "Review":
        return records.read(cls, folder.readers) if folder.readers.exists() else cls()


def skip_word(schema: Schema) -> str:
    return "skip" if schema.index_of("skip") is None else "skip this sample"


def explain(folder: SiteFolder, schema: Schema, skip: str, example: str | None, open_set: bool) -> None:
    """Write the instructions. They are written again only once they lack a class."""
    texts = {
        folder.readme: _readme(schema, skip, open_set),
        folder.label_studio: label_studio.configuration(schema, label_studio.medium(example), skip, open_set),
    }
    is_stale = folder.readme.exists() and schema.classes[-1].encode() not in folder.readme.read_bytes()
    for file, text in texts.items():
        if is_stale and file.exists():
            outputs.set_aside(file)  # People add instructions of their own.
        if not file.exists():
            store.write_bytes(file, text.encode())


def post(folder: SiteFolder, cycle: int, questions: list[Question], clips: Mapping[str, Path]) -> None:
    """Write what is not there yet. The table comes last, so where it exists the rest does."""
    if not (file := folder.queue_tasks(cycle)).exists():
        tasks = [
            label_studio.task(q.id, q.ticket, q.path, q.uncertainty, clips.get(q.ticket)) for q in questions
        ]
        write_tasks(file, tasks)
    if not folder.queue_table(cycle).exists():
        store.write_csv(folder.queue_table(cycle), Question._fields, questions)


def write_tasks(file: Path, tasks: list[dict[str, Any]]) -> None:
    store.write_bytes(file, json.dumps(tasks, indent=1, ensure_ascii=False).encode())


def show_rows(folder: SiteFolder, cycles: Collection[int], row_of: Callable[[str, str], str | None]) -> None:
    """Say where each open sample now stands in a table without ids. `row_of` takes a ticket and an id."""
    for file in *map(folder.queue_table, cycles), folder.review:
        if file.exists() and (sheet := Spreadsheet.read(file)):
            cells = sheet.cells("ticket", "id", "row")
            now = {line: row for line, (mark, sample, _) in cells.items() if (row := row_of(mark, sample))}
            if any(row != (cells[line][2] or cells[line][1]) for line, row in now.items()):
                sheet.put("row", now)
    for file in map(folder.queue_tasks, cycles):
        with suppress(OSError, ValueError, KeyError, TypeError):  # It is missing, or not as feal wrote it.
            tasks = json.loads(file.read_bytes())
            for data in (task["data"] for task in tasks):
                if row := row_of(data["ticket"], ""):
                    data["sample"] = f"row {row}"  # This is the text that Label Studio shows.
            write_tasks(file, tasks)


def post_review(folder: SiteFolder, disputes: list[Dispute], keep_list: bool) -> None:
    """Write the list of disputes. `keep_list` leaves a list alone whose answers have not all been read."""
    file, earlier = folder.review, Review.of(folder)
    if not keep_list and file.exists() and not _is_untouched(file, earlier):
        outputs.set_aside(file)
    if disputes or folder.readers.exists():
        readings = {dispute.ticket: dispute.readings for dispute in disputes}
        records.write(folder.readers, Review(disputes=readings))
    if disputes and not keep_list:
        store.write_csv(file, Dispute._fields, disputes)
    elif not keep_list:
        file.unlink(missing_ok=True)


def _is_untouched(file: Path, review: Review) -> bool:
    if not (sheet := Spreadsheet.read(file)) or set(sheet.table.header) - {"row"} != set(Dispute._fields):
        return False
    rows = sheet.cells("ticket", "label", "readings").values()
    return all(not label and review.disputes.get(ticket) == said for ticket, label, said in rows)


def forget_disputes(site: Path, tickets: Collection[str]) -> None:
    folder = SiteFolder(site)
    if (review := Review.of(folder)).disputes.keys() & tickets:
        review.disputes = {t: said for t, said in review.disputes.items() if t not in tickets}
        records.write(folder.readers, review)


def post_problems(folder: SiteFolder, problems: list[str]) -> None:
    if problems:
        # A cell may hold a line break or a terminal's escape code, and these lines are printed.
        lines = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in problem) for problem in problems)
        store.write_bytes(folder.problems, "".join(f"{line}\n" for line in lines).encode())
    else:
        folder.problems.unlink(missing_ok=True)


def answer_files(folder: Path) -> list[Path]:
    """Answers may be in tables, in JSON files, or in a queue that a spreadsheet saved as text."""
    if not folder.is_dir():
        return []
    return [
        path
        for path in files.children(folder)
        if files.has_suffix(path, (*files.TABLES, *_OTHER_SPREADSHEETS, ".json")) or path.match("cycle-*.txt")
    ]


def read(path: Path, skip: str, schema: Schema) -> list[Submission]:
    """Read every answer in a file."""
    if files.has_suffix(path, _OTHER_SPREADSHEETS):
        raise InputError(f"{path} cannot be read. Save it as .csv or .xlsx, and remove this file.")
    if files.has_suffix(path, (".json",)):
        return list(label_studio.submissions(path, skip, schema))
    return list(spreadsheet.submissions(path, skip))


def named_masks(folder: Path, tickets: Container[str]) -> list[Submission]:
    """A file in `masks/` that is named after a ticket answers it."""
    found = files.children(folder / MASKS) if (folder / MASKS).is_dir() else []
    return [
        Submission(MASKS, str(path), ticket, "", f"{MASKS}/{path.name}")
        for path in found
        if (ticket := files.stem(path.name).lower()) in tickets
    ]


def _readme(schema: Schema, skip: str, open_set: bool) -> str:
    export = "Export as JSON, JSON-MIN or CSV, and put the export in this folder."
    if (target := target_for(schema)).control == "brush":
        export = "Export as JSON, and put the export in this folder. Brush strokes and polygons are read."
    labels = target.instructions + f"\nWrite `{UNKNOWN}` for a sample that is of none of them." * open_set
    return _README.format(labels=labels, export=export, skip=skip, problems=SiteFolder.problems.name)
