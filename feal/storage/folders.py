"""The name of every file that feal stores, and how each holds samples.

To store a new file, declare it here. An erasure, and a benchmark that removes a trial, follow from that.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import Self, overload

from feal.config import Experiment, parsing
from feal.errors import InputError
from feal.maths.arrays import Arrays
from feal.schema import Schema
from feal.storage import migrate, records, store
from feal.storage.records import BenchmarkRecord, CycleRecord, ModelRecord, RunRecord

_BLANKS = {"{n}": r"\d+", "{ticket}": "[a-z]{12}", "{digest}": "[0-9a-f]{16}", "{name}": "[^/]+"}
_BLANK = re.compile(r"({\w+})")
_HIDDEN = re.compile(r"\.(private|(\w+\.)?lock|[0-9a-f]{32}\.partial|.+\.feal)")
"""Locks, marks of privacy, half-written files and receipts, which may lie in any folder."""


class Holds(Enum):
    """How a file holds samples. An erasure clears the kinds in this order, as `site/traces.py` says."""

    NO_SAMPLE = auto()
    PREVIEWS = auto()
    """The list of a cycle's queued samples."""
    ONE_SAMPLE = auto()
    """The file's name begins with its sample's ticket."""
    ANSWERS = auto()
    """Every answer with its history, and the drafts."""
    TABLE_ROWS = auto()
    """A CSV file with a column `id` or `ticket`."""
    TASKS = auto()
    DISPUTES = auto()
    LEDGER = auto()
    MASK = auto()
    """The ledger says which sample's label the file is."""
    ARRAY_ROWS = auto()
    """Arrays whose rows are those of the header's `ids`, and then those of its `others`."""
    BLOCKS = auto()
    ANY_SAMPLE = auto()
    """The file may quote any sample, and is deleted whole."""
    ROSTER = auto()
    REPORT = auto()
    """The file is made from the others, and is written again."""


@dataclass(frozen=True)
class Declaration:
    """A stored file's path within its folder. A blank, such as `{n}`, makes it a series of files."""

    pattern: str
    holds: Holds
    editable: bool = False
    """Whether the file is there for people to work on, so that it may hold their work too."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.pattern).name

    def matches(self, path: str) -> bool:
        parts = _BLANK.split(self.pattern)
        return bool(re.fullmatch("".join(_BLANKS.get(part) or re.escape(part) for part in parts), path))


@dataclass(frozen=True)
class Files:
    """One folder's files of a declaration. Call it for one's path, and iterate over those that exist."""

    declaration: Declaration
    root: Path

    def __call__(self, *blanks: object) -> Path:
        return self.root / _BLANK.sub("{}", self.declaration.pattern).format(*blanks)

    def __iter__(self) -> Iterator[Path]:
        for file in sorted(self.root.glob(_BLANK.sub("*", self.declaration.pattern))):
            if self.declaration.matches(file.relative_to(self.root).as_posix()):
                yield file


class File(Declaration):
    """A declaration that is a path on each folder."""

    @overload
    def __get__(self, folder: None, kind: type) -> Self: ...
    @overload
    def __get__(self, folder: "Folder", kind: type) -> Path: ...
    def __get__(self, folder: "Folder | None", kind: type) -> Self | Path:
        return folder.path / self.pattern if folder else self


class FileSeries(Declaration):
    """A declaration that is `Files` on each folder."""

    def __get__(self, folder: "Folder", kind: type) -> Files:
        return Files(self, folder.path)


@dataclass(frozen=True)
class Folder:
    """A folder whose class declares its files."""

    path: Path

    journal = File(".erasing.json", Holds.NO_SAMPLE)  # The erasure that writes it removes it too.

    def declared(self) -> list[Files]:
        members = (member for kind in type(self).__mro__ for member in vars(kind).values())
        return [Files(member, self.path) for member in members if isinstance(member, Declaration)]

    def holding(self, holds: Holds) -> list[Path]:
        """The existing files that hold samples in this way."""
        return [file for files in self.declared() if files.declaration.holds is holds for file in files]

    def declaration_of(self, file: Path) -> Declaration | None:
        """What a file in this folder is, at any depth, or None if feal does not write such a file."""
        path = file.relative_to(self.path).as_posix()
        if _HIDDEN.fullmatch(file.name):
            return Declaration(path, Holds.NO_SAMPLE)
        # While SQLite writes, it keeps a journal beside the database.
        path = re.sub(r"(?<=\.sqlite)-journal$", "", path)
        return next((files.declaration for files in self.declared() if files.declaration.matches(path)), None)

    def is_record(self, file: Path) -> bool:
        """Whether a file is feal's alone. People keep files in these folders too."""
        declaration = self.declaration_of(file)
        return declaration is not None and not declaration.editable and not file.is_symlink()


class SiteFolder(Folder):
    """All that one site keeps: `sites/SITE` in a simulation, and `STATE/runs/NAME` at a real centre."""

    schema_file = File("schema.json", Holds.NO_SAMPLE)
    roster = File("roster.safetensors", Holds.ROSTER)
    erased = File("erased.json", Holds.NO_SAMPLE)
    error_log = File("error.log", Holds.ANY_SAMPLE)
    warnings = File("warnings.txt", Holds.NO_SAMPLE)
    summary = File(".summary.safetensors", Holds.ANY_SAMPLE)  # It is kept until the run has opened.
    released = FileSeries("released/{name}.json", Holds.BLOCKS)

    ledger = File("ledger.sqlite", Holds.LEDGER)
    labels = File("labels.csv", Holds.TABLE_ROWS)
    edited_labels = FileSeries("earlier/labels-{name}.csv", Holds.TABLE_ROWS, editable=True)
    mask = FileSeries("masks/{digest}-{name}", Holds.MASK)
    readers = File("readers.json", Holds.DISPUTES)

    predictions = File("predictions.csv", Holds.TABLE_ROWS)
    scores = File("scores.csv", Holds.NO_SAMPLE)
    query_view = FileSeries("views/query-{n}.safetensors", Holds.ARRAY_ROWS)
    outlines_view = File("views/outlines.safetensors", Holds.ARRAY_ROWS)

    training_state = FileSeries("state/local-{n}-{n}.safetensors", Holds.NO_SAMPLE)
    global_model = FileSeries("state/global-{n}.safetensors", Holds.NO_SAMPLE)
    personal_model = FileSeries("state/personal-{n}.safetensors", Holds.NO_SAMPLE)
    set_threshold = FileSeries("state/sets-{n}.json", Holds.NO_SAMPLE)
    nonce = File("state/nonce.json", Holds.NO_SAMPLE)  # Only a rehearsal writes it.
    memory = FileSeries("state/memory-{n}-{n}.safetensors", Holds.ARRAY_ROWS)
    site_memory = FileSeries("state/site-memory-{n}-{n}.safetensors", Holds.ANY_SAMPLE)
    pseudo_labels = File("state/pseudo-labels.safetensors", Holds.ANY_SAMPLE)  # They serve one fit.
    probe = FileSeries("state/probe-{n}.safetensors", Holds.ANY_SAMPLE)  # Only formats 1 and 2 wrote these.

    previews = FileSeries("cards/cycle-{n}.json", Holds.PREVIEWS)
    picture = FileSeries("cards/{ticket}.png", Holds.ONE_SAMPLE)
    photo = FileSeries("cards/{ticket}.jpg", Holds.ONE_SAMPLE)
    clip = FileSeries("cards/{ticket}.wav", Holds.ONE_SAMPLE)
    slices = FileSeries("cards/{ticket}.safetensors", Holds.ONE_SAMPLE)
    suggested_mask = FileSeries("cards/{ticket}.guess.safetensors", Holds.ONE_SAMPLE)

    answers = File("queue/answers.sqlite", Holds.ANSWERS)
    queue_table = FileSeries("queue/cycle-{n}.csv", Holds.TABLE_ROWS, editable=True)
    queue_tasks = FileSeries("queue/cycle-{n}.tasks.json", Holds.TASKS, editable=True)
    review = File("queue/review.csv", Holds.TABLE_ROWS, editable=True)
    edited_review = FileSeries("queue/earlier/review-{name}.csv", Holds.TABLE_ROWS, editable=True)
    problems = File("queue/problems.txt", Holds.ANY_SAMPLE, editable=True)
    readme = File("queue/README.txt", Holds.NO_SAMPLE, editable=True)
    label_studio = File("queue/label-studio.xml", Holds.NO_SAMPLE, editable=True)

    @property
    def queue(self) -> Path:
        """The folder in which annotators work."""
        return self.answers.parent

    def schema(self) -> Schema:
        return records.read(Schema, self.schema_file)


class CentreFolder(Folder):
    """A real centre's `STATE`, which holds its part in each run."""

    problems = File("problems.log", Holds.ANY_SAMPLE)
    offer = File("server.json", Holds.NO_SAMPLE)
    approvals = File("approvals.json", Holds.NO_SAMPLE)
    replies = File("replies.jsonl", Holds.NO_SAMPLE)
    connection = File("connection.json", Holds.NO_SAMPLE)

    @classmethod
    def around(cls, site: Path) -> Self | None:
        """The centre whose part in a run `site` is, if it is one."""
        is_centre = site.parent.name == "runs" and SiteFolder(site).schema_file.is_file()
        return cls(site.parents[1]) if is_centre else None

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    def run(self, name: str) -> Path:
        return self.path / "runs" / store.folder_name(name)

    def make_private(self) -> None:
        """Close the folder and feal's files in it to other users. Whatever else it holds keeps its mode."""
        for folder in self.cache, self.path / "runs":
            store.private_folder(folder)
        store.private_folder(self.path, only=[file for files in self.declared() for file in files])


class ServerFolder(Folder):
    """The folder of the server of real centres, beside its keys."""

    centres = File("centres.json", Holds.NO_SAMPLE)
    order = FileSeries("studies/{name}.json", Holds.NO_SAMPLE)
    status = File("status.json", Holds.NO_SAMPLE)


class ResultsFolder(Folder):
    """What a run's folder and a benchmark's have in common."""

    metrics = File("metrics.csv", Holds.NO_SAMPLE)
    costs = File("costs.csv", Holds.NO_SAMPLE)
    report = File("report.html", Holds.REPORT, editable=True)
    figure = FileSeries("figures/{name}.svg", Holds.REPORT, editable=True)
    pdf_figure = FileSeries("figures/{name}.pdf", Holds.REPORT, editable=True)
    table = FileSeries("tables/{name}.csv", Holds.REPORT, editable=True)
    latex_table = FileSeries("tables/{name}.tex", Holds.REPORT, editable=True)


@dataclass(frozen=True)
class RunFolder(ResultsFolder):
    """The server's files of one run. In a simulation the sites' folders lie in it too."""

    within: Path | None = None
    """For a site's local-only run, the run that it is a part of."""

    run_file = File("run.json", Holds.NO_SAMPLE)
    origin_file = File(".server.json", Holds.NO_SAMPLE)
    source_file = File("source.json", Holds.NO_SAMPLE)  # It names the study's experiment file.
    cycle_file = FileSeries("cycles/{n}.json", Holds.NO_SAMPLE)
    model_file = File("model.safetensors", Holds.NO_SAMPLE)
    onward_file = FileSeries("onward-{n}.safetensors", Holds.NO_SAMPLE)
    omega = File("omega.csv", Holds.NO_SAMPLE)
    waiting_file = File("waiting.json", Holds.NO_SAMPLE)
    # It names no sample, but an unfinished cycle must not go on from what an erased one taught it.
    checkpoint_file = File("checkpoint.safetensors", Holds.ANY_SAMPLE)

    @property
    def sites(self) -> Path:
        return (self.within or self.path) / "sites"

    def site(self, name: str) -> Path:
        return self.sites / store.folder_name(name)

    def local_only(self, site: str) -> "RunFolder":
        """The run of one site under `train.sharing = "local"`."""
        return RunFolder(self.path / "alone" / store.folder_name(site), self.path)

    def with_local_only(self) -> list["RunFolder"]:
        """This run, and the local-only runs in it."""
        return [self, *(RunFolder(path, self.path) for path in sorted(self.path.glob("alone/*")))]

    def declaration_of(self, file: Path) -> Declaration | None:
        match file.relative_to(self.path).parts:
            case "sites", site, _, *_:
                return SiteFolder(self.path / "sites" / site).declaration_of(file)
            case "alone", site, _, *_:
                return RunFolder(self.path / "alone" / site).declaration_of(file)
        return super().declaration_of(file)

    def run(self) -> RunRecord:
        if not self.run_file.is_file():
            raise InputError(f"{self.path} is not the folder of a run: it has no run.json.")
        return records.read(RunRecord, self.run_file)

    def as_resumed(self, experiment: Experiment) -> Experiment:
        """The experiment, with the defaults and the preset that this run began with, if it has begun."""
        if self.run_file.is_file():
            with suppress(store.DamagedFile):  # Opening the run says what to do about that.
                return migrate.resumed(experiment, self.run().experiment)
        return experiment

    def cycle(self, cycle: int) -> CycleRecord:
        return records.read(CycleRecord, self.cycle_file(cycle))

    def cycles(self) -> list[CycleRecord]:
        """The records from the first cycle up to the first that is missing."""
        found: list[CycleRecord] = []
        while self.cycle_file(len(found) + 1).is_file():
            found.append(self.cycle(len(found) + 1))
        return found

    def model(self) -> tuple[ModelRecord, Arrays]:
        if not self.model_file.is_file():
            raise InputError(f"{self.path} has no model.safetensors: no cycle of a run has finished there.")
        weights, header = store.read_arrays(self.model_file)
        return records.parse(ModelRecord, header, self.model_file), weights

    def save_model(self, record: ModelRecord, weights: Arrays) -> None:
        """Save a model without the names of this machine's folders, since it is passed on to others."""
        header = record.model_dump(mode="json")
        header["experiment"] = parsing.without_folders(header["experiment"])
        store.write_arrays(self.model_file, weights, header)


class BenchmarkFolder(ResultsFolder):
    """The files at the top of a benchmark's folder. Its record says where the trials' folders lie."""

    benchmark_file = File("benchmark.json", Holds.NO_SAMPLE)

    def benchmark(self) -> BenchmarkRecord:
        return records.read(BenchmarkRecord, self.benchmark_file)

    def runs(self) -> list[RunFolder]:
        """The trials that have begun, whether or not the record lists them."""
        files = self.path.rglob(f"seed-*/{RunFolder.run_file.name}")
        return [RunFolder(file.parent) for file in sorted(files)]
