"""Folders that would be taken for classes, but plainly are something else."""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

from feal.config.data import DataConfig
from feal.data import files
from feal.data.layouts import naming, pairing
from feal.errors import InputError

FEWEST_CASES = 5
MOST_COMPARED = 6
PLAIN_SHADES = 8


class NoClassesError(InputError):
    """The folders' names do not give the files' classes."""


def check(root: Path, names: list[str], labels: list[str], config: DataConfig) -> None:
    """Classes that the experiment lists are taken at their word."""
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for name, label in zip(names, labels, strict=True):
        members[label][files.stem(name).casefold()] = name
    members.pop("", None)
    if config.classes is None and (fault := _fault(root, members, config)):
        shown = ", ".join(f"'{label}'" for label in list(members)[:3]) + ", …" * (len(members) > 3)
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
