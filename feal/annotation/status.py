"""A site's folder alone tells how far its labelling has come."""

from pathlib import Path

from feal.annotation import answer_store, intake
from feal.annotation.answer_store import CHANGED
from feal.annotation.ledger import AUDIT, TRAIN, VALIDATION, Ledger
from feal.errors import InputError, did_you_mean
from feal.schema import name_key
from feal.storage import records
from feal.storage.blocks import Blocks
from feal.storage.folders import RunFolder, SiteFolder


def site_folders(folder: Path, site: str | None = None) -> dict[str, Path]:
    """Find the sites' folders: all of a simulation's, or the one that a real centre's folder is."""
    run = RunFolder(folder)
    if run.run_file.is_file():
        found = {
            name: run.site(name)
            for name in run.run().sites
            if SiteFolder(run.site(name)).schema_file.is_file()
        }
    elif SiteFolder(folder).schema_file.is_file():
        found = {site or folder.name: folder}
    else:
        raise InputError(f"{folder} is neither a run's folder nor a centre's STATE/runs/NAME.")
    chosen = {name: path for name, path in found.items() if site is None or name_key(name) == name_key(site)}
    if site is not None and not chosen:
        raise InputError(f"{folder} has no folder of a site '{site}'. {did_you_mean(site, found)}")
    return chosen


class AnnotationStatus:
    """A snapshot of a site's labelling, with all that its queue's files say. It changes no stored answer."""

    def __init__(self, site: Path, fitted: int | None = None) -> None:
        """`fitted` is the run's last finished cycle, where that is known."""
        folder = SiteFolder(site)
        with answer_store.opened(folder, folder.schema(), copy=True) as book:
            intake.refresh(book)
            samples, self.agreement = book.samples(), book.agreement()
            if fitted is None:
                self.changed = book.count(CHANGED)
            else:
                self.changed = book.changed_since(Ledger(folder.ledger).entries(fitted)) if fitted else 0
        self.unanswered = sum(sample.state == "open" for sample in samples)
        self.to_review = sum(sample.state == "disputed" for sample in samples)
        self.lacks_previews = any(sample.state == "open" and not sample.shown for sample in samples)
        released = _released(folder)
        self.withheld = sum(
            released.get(s.id, s.label) != s.label for s in samples if s.label == s.taken_label
        )
        """The corrections that a centre keeps from its replies, until enough of them can go together."""


def _released(folder: SiteFolder) -> dict[str, str]:
    """The labels that a centre's replies cover at present."""
    files = (file for file in map(folder.released, (TRAIN, VALIDATION, AUDIT)) if file.exists())
    live = (block for file in files for block in records.read(Blocks, file).blocks if block.until is None)
    return {sample: label for block in live for sample, label in block.labels.items()}
