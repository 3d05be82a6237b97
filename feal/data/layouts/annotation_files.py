"""Annotation files that feal does not read, such as COCO's, beside the images whose labels they hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feal.data import files
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts.class_checks import NoClassesError
from feal.errors import InputError

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
_OF_LABELS = re.compile(rb"""(?i)["<](annotations?|categor(y|ies)|labels?|regions|shapes|class)[">\s]""")
MOST_OPENED = 10
BYTES_SEARCHED = 32 << 20


@contextmanager
def named_in_refusals(root: Path, names: list[str], media: list[str], request: ReadRequest) -> Iterator[None]:
    """Where the folders and tables give no labels, says which file seems to have them."""
    try:
        yield
    except NoClassesError as error:
        found = None if request.like else _listing(root, names, media, []) or _beside_each(names, media)
        if found:
            raise InputError(f"{error} {_remedy(found)}") from None
        raise


def refuse_unread(root: Path, names: list[str], dataset: Dataset, request: ReadRequest) -> None:
    """Refuses to take folders for the classes where an annotation file gives the images other labels."""
    config = request.config
    is_chosen = config.classes is not None or config.label == "none" or config.path == "none"
    if is_chosen or request.like or not config.infer or dataset.masks or "row" in dataset.table:
        return
    classes, media = sorted(set(dataset.column("label")) - {""}), list(dataset.column("path"))
    if found := _listing(root, names, media, classes) or (len(classes) < 2 and _beside_each(names, media)):
        raise InputError(
            f"In {root}, the folders would be the classes. {_remedy(found)} If the folders are the classes "
            "after all, set data.path=none."
        )


def _remedy(name: str) -> str:
    return (
        f"The labels seem to be in annotation files such as {name}, which feal does not read. Write a "
        "manifest.csv with the columns path and label (a|b for several), or path and mask for outlines "
        "saved as images."
    )


def _listing(root: Path, names: list[str], media: list[str], classes: list[str]) -> str | None:
    """A file that names some of the images and speaks of labels, but not of all these classes."""
    found = sorted((name for name in names if files.has_suffix(name, _SUFFIXES)), key=lambda n: n.count("/"))
    stems = {files.stem(name) for name in media}
    some = [Path(name).name for name in media[:: 1 + len(media) // 20]]
    for name in found[:MOST_OPENED]:
        with (root / name).open("rb") as file:
            content = file.read(BYTES_SEARCHED)
        is_own = Path(name).stem in stems
        if _OF_LABELS.search(content) and (is_own or any(image.encode() in content for image in some)):
            said = [re.search(rb'(?i)[">]%s["<]' % re.escape(label.encode()), content) for label in classes]
            if not classes or not (any if is_own else all)(said):
                return name
    return None


def _beside_each(names: list[str], media: list[str]) -> str | None:
    """One of the files that most images have under their own name, as in YOLO's and VOC's layouts."""
    stems = {files.stem(name) for name in media}
    beside = [
        name for name in names if files.has_suffix(name, (*_SUFFIXES, ".txt")) and Path(name).stem in stems
    ]
    return beside[0] if 2 * len(beside) > len(stems) else None
