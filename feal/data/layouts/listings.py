"""Where tables lie beside images or recordings, this module decides which of the two gives the labels."""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from feal.data import files
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts import folders, joins, manifests, naming, tabular, toolkits
from feal.data.layouts.tabular import TableSource
from feal.data.tables import roles
from feal.data.tables.reader import CHUNK_CELLS, Table
from feal.errors import InputError, listed
from feal.schema import name_key

MOST_TABLES = 1000
ROWS_TRIED = 200
_OF_LABELS = re.compile(r"(?i)label|train|truth|annot|target|class|grad(e|ing)|diagnos|reference")
_ESCAPE = "To read the folders without the table, set data.path=none."


@dataclass(frozen=True)
class _Listing:
    """A listing is a table with a column that names files."""

    path: Path
    source: TableSource
    column: str
    found: dict[int, str]
    """The files of some of its rows."""
    is_manifest: bool
    """Whether it is plainly meant as one, rather than having ids that happen to name files."""
    label: str | None
    fault: InputError | None
    """Why it gives neither labels nor masks, if so."""

    @property
    def head(self) -> Table:
        return self.source.head

    def repeats_folders(self, columns: list[str]) -> bool:
        """Tell whether one of these columns says just what the files' folders do."""
        parents = [Path(path).parent.name for path in self.found.values()]
        for cells in map(self.head.column, columns):
            pairs = set(zip(parents, (name_key(cells[row]) for row in self.found), strict=True))
            if 1 < len(pairs) == len(set(parents)) == len({label for _, label in pairs}) < len(parents):
                return True
        return False


def read(root: Path, media: list[str], tables: list[str], request: ReadRequest) -> Dataset:
    config = request.config
    tables = [] if config.path == "none" else tables[:MOST_TABLES]
    listings, paths = _shallowest(root, tables, request), [root / name for name in tables]
    if config.infer and not request.like:
        listings = _completed(listings, paths, request)
    labelled = [listing for listing in listings if not listing.fault]
    takes_unlabelled = config.classes is not None or config.label == "none" or config.task == "segmentation"
    # A competition keeps its test labels, so its list of test files is of no use.
    pools = [listing for listing in listings if listing.fault and takes_unlabelled and listing.is_manifest]
    pools = [listing for listing in pools if not (labelled and naming.side(listing.source.name)[0] == "test")]
    chosen = [listing.source for listing in listings if listing in labelled or listing in pools]
    names_columns = any(getattr(config, role) not in ("auto", "none") for role in ("label", "site", "group"))
    if pools or any(listing.is_manifest or names_columns for listing in labelled):
        return tabular.read_sources(chosen, request)
    media = toolkits.distinct(media)
    try:
        if dataset := toolkits.read(root, media, request):
            return dataset
        tree = folders.tree_of(root, media, request)
    except InputError as error:
        if labelled:
            return tabular.read_sources(chosen, request)
        raise _with_table(error, listings, tables) from None
    agree = (listing.repeats_folders([listing.label] if listing.label else []) for listing in labelled)
    if not (tree.segmented or all(agree)):
        return tabular.read_sources(chosen, request)
    if not (request.like or tree.segmented or labelled):
        tree.notes += _passed_over(tree, listings, paths, request)
    return _with_patients(tree, listings, request)


def _completed(listings: list[_Listing], tables: list[Path], request: ReadRequest) -> list[_Listing]:
    """Add to each the labels, patients and split that the other tables in its folder have for its rows."""
    # Two tables that both list files and label them are parts of the data, and one with labels leads.
    rivals, completed = [listing.path for listing in listings if not listing.fault], []
    for listing in listings:
        beside = [path for path in tables if path.parent == listing.path.parent and path != listing.path]
        source = joins.completed(listing.source, [path for path in beside if path not in rivals], request)
        if source is not listing.source:
            listing = _examined(listing.path, source, listing.column, listing.is_manifest, request)
        completed.append(listing)
    return completed


def _patient_column(listing: _Listing, request: ReadRequest) -> str | None:
    config = request.config
    if not config.infer or config.group == "none" or request.like:
        return None
    if config.group == "auto":
        return joins.patient_column(listing.head, listing.column)
    return listing.head.find(config.group)


def _with_patients(tree: folders.Tree, listings: list[_Listing], request: ReadRequest) -> Dataset:
    """The folders give the labels, and a table that lists their files may give the patients."""
    patients: dict[str, str] = {}
    for listing in listings:
        if column := _patient_column(listing, request):
            for table in listing.source.chunks(CHUNK_CELLS):
                for cell, patient in zip(table.column(listing.column), table.column(column), strict=True):
                    found = listing.source.finder.matches(cell) if cell else []
                    patients |= dict.fromkeys(manifests.narrowed(found, "path", [listing.path.stem]), patient)
            source = f"column '{column}' of {listing.path.name}"
    if not patients:
        return tree.read(request)
    tree.columns["group"] = [patients.get(str(tree.root / name), "") for name in tree.pairs.masks]
    return tree.read(request).noting((listing.path for listing in listings), group=source)


def _shallowest(root: Path, tables: list[str], request: ReadRequest) -> list[_Listing]:
    finders: dict[Path, files.Finder] = {}
    by_depth = groupby(sorted(tables, key=lambda name: name.count("/")), lambda name: name.count("/"))
    for depth, names in by_depth:
        found = [listing for name in names if (listing := _listing(root, root / name, finders, request))]
        # Only a table at the top, or in a site's own folder, outweighs folders that say the same.
        if depth > 1 or (depth and any("/" not in name for name in tables)):
            found = [replace(listing, is_manifest=False) for listing in found]
        if found := [listing for listing in found if listing.is_manifest or not request.like]:
            named = zip(found, naming.table_names([listing.path for listing in found]), strict=True)
            return [replace(listing, source=replace(listing.source, name=name)) for listing, name in named]
    return []


def _listing(
    root: Path, path: Path, finders: dict[Path, files.Finder], request: ReadRequest
) -> _Listing | None:
    other_roles = dict.fromkeys(roles.USUAL.keys() - {"path"}, "none")
    for_paths = replace(request, like=None).with_settings(**other_roles)
    is_usual = files.has_suffix(files.unzipped(path), files.SPREADSHEETS)
    best = None
    for folder in dict.fromkeys([path.parent, root]):
        finder = finders.setdefault(folder, files.Finder(folder, roles.NAMED_FILES))
        source = replace(tabular.source_of(path, request), finder=finder, is_among_files=True)
        try:
            column = source.roles(for_paths)
        except InputError:
            if is_usual and path.stem.casefold() in ("labels", "metadata") and path.parent == root:
                raise
            return None
        if "path" in column.named:
            examined = _examined(path, source, column.named["path"], column.is_manifest and is_usual, request)
            best = examined if best is None or len(examined.found) > len(best.found) else best
            if examined.found:
                break
    if best is None or not (best.found or best.is_manifest):
        return None
    return None if best.fault and not files.has_suffix(path, files.TABLES) else best


def _examined(path: Path, source: TableSource, column: str, plain: bool, request: ReadRequest) -> _Listing:
    head, label, fault = source.head, None, None
    try:
        columns = source.roles(request)
        label = columns.named.get("label")
        if not columns.has_labels:
            fault = columns.no_labels()
    except InputError as error:
        fault = error
    cells, found = head.column(column), {}
    for row in range(0, len(head), 1 + len(head) // ROWS_TRIED):
        hints = (path.stem, head.column(label)[row] if label else "")
        paths = manifests.narrowed(source.finder.matches(cells[row]), "path", hints) if cells[row] else []
        if len(paths) == 1:
            found[row] = paths[0]
    return _Listing(path, source, column, found, plain, label, fault)


def _with_table(error: InputError, listings: list[_Listing], tables: list[str]) -> InputError:
    if listings and listings[0].fault:
        others = [name for name in tables if Path(name).name != listings[0].path.name]
        remedy = (
            f" If {listed(others)} has the labels, join it to this table, and save the result as "
            "manifest.csv with a row for each file."
        )
        return type(error)(f"{listings[0].fault}".rstrip() + remedy * bool(others))
    if usual := [name for name in tables if files.has_suffix(name, files.TABLES)]:
        return type(error)(
            f"{error} No column of {usual[0]} was seen to name these files. If one does, set data.path; "
            "if the table holds the features, give it as the data."
        )
    return error


def _passed_over(
    tree: folders.Tree, listings: list[_Listing], tables: list[Path], request: ReadRequest
) -> list[str]:
    """Refuse class folders where a table seems to hold other labels, and warn where it might."""
    notes, is_auto = [], request.config.label == "auto"
    classes = {name_key(label) for label in tree.columns["label"]} - {""}
    for listing in listings:
        # As in COVID-19 Radiography, where each class has a table of its sources.
        names = listing.path.name.partition(".")[0], listing.path.parent.name
        of_one_class = not classes.isdisjoint(map(name_key, names))
        if is_auto and (of_one_class or listing.repeats_folders(listing.head.header)):
            continue
        patients = _patient_column(listing, request)
        if patients and is_auto and set(listing.head.header) == {listing.column, patients}:
            continue
        if classes and (listing.is_manifest or _OF_LABELS.search(listing.path.stem) or not is_auto):
            lost = f" Its patients, in '{patients}', would then be lost." * bool(patients)
            raise InputError(f"{listing.fault} {_ESCAPE}{lost}")
        notes += [
            "A table names the files, but the classes are the folders. If it has the labels, set data.label."
        ]
    for path in [] if listings or not classes else [path for path in tables if path.parent == tree.root][:10]:
        if (labels := _labels_in(path, request)) and not labels & classes:
            if len(labels) != len(classes) and request.config.classes is None:
                raise InputError(
                    f"{path} has labels that are not the names of the folders, but no column that names the "
                    f"files. Name that with data.path, or give the table itself as the data. {_ESCAPE}"
                )
            notes += ["A table has labels but names no files, so the classes are the folders. See data.path."]
    return list(dict.fromkeys(notes)) if classes else []


def _labels_in(path: Path, request: ReadRequest) -> set[str]:
    try:
        head = tabular.source_of(path, request).head
    except InputError:
        return set()
    # A table of a few rows describes the classes; it does not label samples.
    column = head.find(*roles.USUAL["label"]) if files.has_suffix(path, files.TABLES) else None
    labels = set(map(name_key, head.column(column))) if column else set()
    return labels if len(labels) < len(head) else set()
