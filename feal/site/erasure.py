"""Taking one sample out of a site's folder, with its labels and whatever shows it."""

import csv
import io
import json
from pathlib import Path

from feal.annotation import statements
from feal.annotation.book import Book
from feal.annotation.cards import Cards
from feal.annotation.ledger import Ledger
from feal.annotation.queue import READERS, Readers
from feal.annotation.standing import site_folders
from feal.annotation.tickets import ticket
from feal.data import Roster
from feal.errors import InputError
from feal.storage import store
from feal.storage.memory import Memory
from feal.storage.records import RunFolder


def erase(folder: Path, sample: str, site: str | None) -> list[Path]:
    """Returns the annotators' own files that may still name it. It can be repeated after a crash."""
    folders = site_folders(folder, site)
    rosters = {name: roster for name, path in folders.items() if (roster := Roster.read(path))}
    if folders.keys() != rosters.keys():
        raise InputError(
            f"{folder} has no list of its samples yet. Run the study's command once, on its own data."
        )
    holders = [name for name, roster in rosters.items() if sample in roster.ids]
    if len(holders) != 1:
        several = f"is at the sites {', '.join(holders)}. Name one with --site"
        longer = (name for own in rosters.values() for name in own.ids if name.endswith(f"/{sample}"))
        hint = "" if holders else next((f"Did you mean '{name}'?" for name in longer), "")
        raise InputError(
            f"The sample '{sample}' {several if holders else f'is not in {folder}'}. {hint}".strip()
        )
    own, roster = folders[holders[0]], rosters[holders[0]]
    mark = ticket(roster.fingerprint, sample)
    with store.exclusive(folder):
        RunFolder(folder).checkpoint_file.unlink(missing_ok=True)
        _labels(own, sample, mark)
        _views(own, sample)
        _without_rows(own / "predictions.csv", sample)
        others = [file for file in statements.answer_files(own / "queue") if not _cleared(file, mark)]
        roster.without(sample, mark).save(own)
    return others


def _labels(site: Path, sample: str, mark: str) -> None:
    ledger = Ledger(site / "ledger.sqlite")
    answers = ledger.answers()
    for label in {a.label for a in answers if a.id == sample} - {a.label for a in answers if a.id != sample}:
        if label and (file := site / label).parent == site / "masks":
            file.unlink(missing_ok=True)
    for file in (site / "queue" / statements.MASKS).glob(f"{mark}.*"):
        file.unlink()
    ledger.erase(sample)
    ledger.export()
    Book(site / "queue").erase(mark)
    Cards(site).erase(mark)
    if (readers := Readers.of(site)).disputes.pop(mark, None) is not None:
        store.write_json(site / READERS, readers.model_dump(mode="json"))


def _views(site: Path, sample: str) -> None:
    Memory.of_site(site).forget_probes()
    for file in site.glob("views/*.safetensors"):
        if sample in store.read_arrays(file)[1]["ids"]:
            file.unlink()


def _without_rows(file: Path, sample: str) -> None:
    if file.exists():
        rows = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
        kept = (
            [*map(store.unguard, row)]
            for place, row in enumerate(rows)
            if not place or store.unguard(row[1]) != sample
        )
        store.write_bytes(file, store.csv_lines(kept))


def _cleared(file: Path, mark: str) -> bool:
    """Whether a queue that feal wrote is now free of the ticket. Other files are their owners' to edit."""
    content = file.read_bytes()
    if file.match("cycle-*.tasks.json"):
        tasks = [task for task in json.loads(content) if task["data"]["ticket"] != mark]
        store.write_bytes(file, json.dumps(tasks, indent=1, ensure_ascii=False).encode())
        return True
    if (file.match("cycle-*.csv") or file.name == "review.csv") and b"ticket" in content:
        lines = content.splitlines(keepends=True)
        if all(line.count(b'"') % 2 == 0 for line in lines):  # No cell holds a line break.
            store.write_bytes(file, b"".join(line for line in lines if mark.encode() not in line))
            return True
    return False
