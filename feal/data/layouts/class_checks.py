"""These checks refuse to take folders for classes that are cases, masks, or at odds with annotation files."""

import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path

from feal.config.data import DataConfig
from feal.data import files
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts import naming, pairing
from feal.errors import InputError, abridged

FEWEST_CASES = 5
MOST_COMPARED = 6
PLAIN_SHADES = 8
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
_OF_LABELS = re.compile(rb"""(?i)["<](annotations?|categor(y|ies)|labels?|regions|shapes|class)[">\s]""")
MOST_OPENED = 10
BYTES_SEARCHED = 32 << 20


class NoClassesError(InputError):
    """The folders' names do not give the files' classes."""


def check(root: Path, names: list[str], labels: list[str], config: DataConfig) -> None:
    """Classes that the experiment lists are taken at their word."""
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for name, label in zip(names, labels, strict=True):
        members[label][files.stem(name).casefold()] = name
    members.pop("", None)
    if config.classes is None and (fault := _fault(root, members, config)):
        shown = abridged((f"'{label}'" for label in members), 3)
        raise NoClassesError(
            f"In {root}, the folders {shown} would be the classes, but {fault}. If they are the classes "
            "after all, list them in data.classes."
        )


def _fault(root: Path, members: dict[str, dict[str, str]], config: DataConfig) -> str | None:
    remedy = "Give the labels in a table with a column of files"
    if naming.are_parts(members):
        return f"they are named like the parts of one download. {remedy}"
    roles = (naming.IMAGE_WORDS, naming.MASK_WORDS)
    if members and all(any(role.fullmatch(label.casefold()) for role in roles) for label in members):
        return f"they are named for a kind of file, and no masks pair with the images. {remedy}"
    if config.task == "classification":
        return None
    if _are_cases(members):
        return f"each seems to hold one case. {remedy}, or set data.task=classification"
    if label := _masks_of_another(root, members):
        return f"'{label}' seems to hold the masks of another. Set data.mask='{label}' to segment"
    return None


def _are_cases(members: dict[str, dict[str, str]]) -> bool:
    if naming.are_cases(members):
        return True
    if len(members) < FEWEST_CASES:
        return False
    contents = {
        frozenset(stem.replace(label.casefold(), "").strip(" _.-") for stem in named)
        for label, named in members.items()
    }
    # Classes often number their files alike; cases name theirs alike, as `left` and `right` or `t1` and `t2`.
    stems = next(iter(contents))
    same_views = len(contents) == 1 and len({stem.rstrip("0123456789) ") for stem in stems}) > 1
    return all(len(named) == 1 for named in members.values()) or (same_views and naming.are_numbered(members))


def _masks_of_another(root: Path, members: dict[str, dict[str, str]]) -> str | None:
    for label, other in permutations(members if len(members) <= MOST_COMPARED else (), 2):
        masks, theirs = members[label], members[other]
        shared = [stem for stem in masks if stem in theirs or stem.rpartition("_")[0] in theirs]
        if (
            2 * len(shared) > len(masks)
            and 1 < max(pairing.shades(root, list(masks.values()))) <= PLAIN_SHADES
            and min(pairing.shades(root, list(theirs.values()))) > pairing.FEW_SHADES
        ):
            return label
    return None


def explained(error: NoClassesError, root: Path, names: list[str], media: list[str]) -> InputError:
    """Where the folders and tables give no labels, say which annotation file seems to have them."""
    found = _listing(root, names, media, []) or _beside_each(names, media)
    return InputError(f"{error} {_remedy(found)}") if found else error


def refuse_unread(root: Path, names: list[str], dataset: Dataset, request: ReadRequest) -> None:
    """Refuse to take folders for the classes where an annotation file gives the images other labels."""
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
    """Find a file that names some of the images and speaks of labels, but not of all these classes."""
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
    """Find one of the files that most images have under their name, as in YOLO's and VOC's layouts."""
    stems = {files.stem(name) for name in media}
    annotations = (name for name in names if files.has_suffix(name, (*_SUFFIXES, ".txt")))
    beside = [name for name in annotations if Path(name).stem in stems]
    return beside[0] if 2 * len(beside) > len(stems) else None
