"""This module reads folders whose names give each file's site, split, case and class."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from feal.config.data import DataConfig
from feal.data import files
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.layouts import class_checks, naming, pairing
from feal.data.layouts.pairing import Pairs
from feal.data.media import decoding
from feal.data.sample_table import UNLABELLED_WORDS, put, sample_table
from feal.errors import InputError
from feal.schema import name_key

MANY_FOLDERS = 20


@dataclass
class Tree:
    """A tree holds what a folder's names say, before any file is decoded."""

    root: Path
    pairs: Pairs
    segmented: bool
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Of `label`, `site`, `split` and `group`, those that the folders give."""
    notes: list[str] = field(default_factory=list)

    def read(self, request: ReadRequest, title: str = "") -> Dataset:
        root, masks, channels = self.root, self.pairs.masks, self.pairs.channels
        table = sample_table(id=list(masks), path=[str(root / name) for name in masks], **self.columns)
        taken = dict.fromkeys(self.columns, "the folders' names")
        if any(channels.values()):
            table["more_paths"] = [tuple(str(root / other) for other in channels[name]) for name in masks]
        if self.segmented and self.pairs.every_mask:
            paths = [tuple(str(root / mask) for mask in found) for found in masks.values()]
            put(table, "mask", [found[0] if found else "" for found in paths])
            table["more_masks"] = [found[1:] for found in paths]
            taken["label"] = self.pairs.found_by
        # In path order, a sample's place in the pool would give away its class.
        shuffle = not (self.segmented or request.like)
        account = Account("in folders", taken)
        return decoding.read(title or root.name, table, request, self.notes, account, shuffle)


def tree_of(root: Path, names: list[str], request: ReadRequest) -> Tree:
    """Work out what the folders say of the files `names`, which are paths from `root`."""
    config = request.config
    if request.like:
        return Tree(root, _new_input(root, names, request), segmented=False)
    wanted = config.mask != "none" and config.task != "classification"
    found = pairing.pair(root, names, config, wanted)
    segmented = bool(found and wanted) or config.task == "segmentation"
    if found and wanted:
        pairs = found
    else:
        masks = found.every_mask if found else set()
        pairs = Pairs({name: [] for name in _chosen(root, names, config) if name not in masks})
    skip_images = segmented or bool(found) or _all_in_image_folders(list(pairs.masks))
    places = _places(list(pairs.masks), skip_images)
    _drop_unlabelled_test(places, pairs, segmented, config)
    tree = Tree(root, pairs, segmented)
    splits, levels = [split for split, _ in places.values()], [parts for _, parts in places.values()]
    if len(set(splits) - {""}) > 1:
        tree.columns["split"] = splits
    if segmented:
        _sites_and_cases(tree, levels, config)
    else:
        _sites_and_classes(tree, levels, config)
        class_checks.check(root, list(pairs.masks), tree.columns["label"], config)
    return tree


def _chosen(root: Path, names: list[str], config: DataConfig) -> list[str]:
    if config.path in ("auto", "none", "path"):
        return names
    if not (chosen := [name for name in names if files.has_part(name, config.path)]):
        raise InputError(f"In {root}, no column or path has '{config.path}', which data.path names.")
    return chosen


def _new_input(root: Path, names: list[str], request: ReadRequest) -> Pairs:
    if found := pairing.pair(root, names, request.config, wanted=False):
        names = [name for name in names if name not in found.every_mask]
    count = request.model_input.shape[0] if request.model_input else 1
    if count > 1 and {len(case) for case in pairing.channel_sets(names).values()} == {count}:
        channels = pairing.stacked(root, names)
        return Pairs({name: [] for name in channels}, channels)
    return Pairs({name: [] for name in names})


def _all_in_image_folders(names: list[str]) -> bool:
    """`original` beside `forged` is a class."""
    folders = {name.rpartition("/")[0] for name in names}
    return all(any(map(naming.is_image_folder, folder.split("/"))) for folder in folders)


def _places(names: list[str], skip_images: bool) -> dict[str, tuple[str, list[str]]]:
    """Return each file's split, and its other folders."""
    folders = {name.rpartition("/")[0]: name.split("/")[:-1] for name in names}
    sides = [{naming.side(part)[0] for part in parts} - {""} for parts in folders.values()]
    # `stress_test` is a class, unless it has its `stress_train`.
    everywhere = all(sides) and len(set().union(*sides)) > 1
    known = {}
    for folder, parts in folders.items():
        said = [naming.side(part) if everywhere or not naming.side(part)[1] else ("", part) for part in parts]
        rest = [part for _, part in said if part and not (skip_images and naming.is_image_folder(part))]
        known[folder] = next((side for side, _ in said if side), ""), rest
    return {name: known[name.rpartition("/")[0]] for name in names}


def _drop_unlabelled_test(
    places: dict[str, tuple[str, list[str]]], pairs: Pairs, segmented: bool, config: DataConfig
) -> None:
    """A competition keeps its test labels, so its test files are of no use, and a split is drawn instead."""
    labelled = {name for name, (_, parts) in places.items() if (pairs.masks[name] if segmented else parts)}
    tests = {name for name, (side, _) in places.items() if side == "test"}
    if labelled and not tests & labelled and (segmented or config.label != "none"):
        for name in tests:
            del places[name], pairs.masks[name]


def _sites_and_cases(tree: Tree, levels: list[list[str]], config: DataConfig) -> None:
    """In segmentation, the first level at which folders differ names the sites, unless it names cases."""
    names = list(tree.pairs.masks)
    for depth in range(max(map(len, levels))):
        folders = [parts[depth] if depth < len(parts) else "" for parts in levels]
        distinct = set(folders)
        if len(distinct) == 1 or naming.are_parts(distinct):
            continue
        if _are_cases(folders, names):
            if len(distinct) < len(names):
                tree.columns["group"] = ["/".join(parts[: depth + 1]) for parts in levels]
            return
        if "site" in tree.columns:
            continue
        if naming.are_diagnoses(distinct) and config.site != "site":
            tree.notes += [
                "The folders are named like diagnoses, so they are not taken for sites. To learn them as "
                "classes, and not the masks, set data.task=classification."
            ] * (config.task == "auto")
            return
        if "" in distinct:
            raise InputError(
                f"In {tree.root}, {names[folders.index('')]} is in no site's folder. Move it to one."
            )
        tree.columns["site"] = folders


def _are_cases(folders: list[str], names: list[str]) -> bool:
    distinct = set(folders)
    if len(distinct) == len(names) > MANY_FOLDERS or naming.are_cases(distinct):
        return True
    repeat_folder = all(map(str.startswith, map(files.stem, names), folders))
    hold_one_case = len(distinct) == len(names) or (len(distinct) > MANY_FOLDERS and repeat_folder)
    return naming.are_numbered(distinct) and hold_one_case


def _without_patients(tree: Tree, levels: list[list[str]], config: DataConfig) -> list[list[str]]:
    """Take the folders of patients for the groups, and leave them out, with those of their visits."""
    classes = {name_key(str(name)) for name in config.classes or ()}
    for depth in range(min(map(len, levels))):
        names = {parts[depth] for parts in levels}
        if not naming.are_patients(names) or classes & set(map(name_key, names)):
            continue
        above = {part for parts in levels for part in parts[:depth]}
        below = [[part for part in parts[depth + 1 :] if not naming.is_visit(part)] for parts in levels]
        inner = {part for parts in below for part in parts}
        are_classes = bool(classes & set(map(name_key, inner))) or naming.are_diagnoses(inner)
        if above and inner and not (are_classes or naming.are_sites(above)):
            break  # It could as well be class/patient/view as site/patient/class.
        if above or inner or classes or config.label == "none":
            tree.columns["group"] = [parts[depth] for parts in levels]
            return [parts[:depth] + rest for parts, rest in zip(levels, below, strict=True)]
    return levels


def _sites_and_classes(tree: Tree, levels: list[list[str]], config: DataConfig) -> None:
    root, names = tree.root, list(tree.pairs.masks)
    classes = {name_key(str(name)) for name in config.classes or ()}
    while max(map(len, levels)) > 1 and all(levels) and len({parts[0] for parts in levels}) == 1:
        levels = [parts[1:] for parts in levels]
    if config.infer and config.site != "site":
        levels = _without_patients(tree, levels, config)
    last = {parts[-1] for parts in levels if parts}
    if min(map(len, levels)) > 1 and naming.are_cases(last) and not classes & set(map(name_key, last)):
        tree.columns["group"], levels = [parts[-1] for parts in levels], [parts[:-1] for parts in levels]
    depth = max(map(len, levels))
    found = {name_key(parts[-1]) for parts in levels if parts}
    unlabelled = config.label == "none" or bool(classes and not found & (classes | set(UNLABELLED_WORDS)))
    if depth == 1 and unlabelled:
        depth = 2 if len(found) > 1 else 0  # The folders are sites, unless there is just one.
        levels = [[*parts, ""][:depth] for parts in levels]
    if depth > 2:
        deepest = names[[len(parts) for parts in levels].index(depth)]
        raise class_checks.NoClassesError(
            f"In {root}, {deepest} lies too deep for site/class/file. List the files in a manifest."
        )
    loose = [name for name, parts in zip(names, levels, strict=True) if len(parts) < max(1, depth)]
    if loose and not classes and not unlabelled:
        raise class_checks.NoClassesError(
            f"In {root}, {len(loose)} files such as {loose[0]} are in no class's folder. Move them, list "
            "them in a manifest, or, if they are unlabelled, name the classes in data.classes."
        )
    padded = [[*parts, "", ""] for parts in levels]
    labels = [parts[max(0, depth - 1)] for parts in padded]
    tree.columns["label"] = ["" if label.casefold() in UNLABELLED_WORDS else label for label in labels]
    if depth == 2:
        tree.columns["site"] = [parts[0] for parts in padded]
        pairs = {(parts[0], name_key(parts[1])) for parts in padded if parts[1]}
        if len(pairs) > 1 and max(Counter(label for _, label in pairs).values()) == 1:
            tree.notes.append(
                "Folders were read as site/class, but no two sites share a class. A manifest can mend that."
            )
