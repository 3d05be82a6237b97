"""The ways in which data comes. Each reader gives a `Dataset`; `read` finds the one that fits."""

from pathlib import Path

from feal.config import plugins
from feal.config.data import BUILT_IN
from feal.data import files
from feal.data.dataset import Dataset, Request
from feal.data.layouts import archives, built_in, folders, published, series, tabular
from feal.errors import InputError, did_you_mean


def read(request: Request) -> Dataset:
    source = request.config.source
    if source in BUILT_IN:
        return built_in.read(source, request)
    if plugins.is_plugin(source):
        return tabular.read_custom(source, request)
    path = Path(source).expanduser().absolute()
    try:
        if path.is_dir():
            return _folder(path, request)
        if path.is_file():
            return _file(path, request)
        neighbours = [other.name for other in files.children(path.parent)] if path.parent.is_dir() else []
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    hint = did_you_mean(path.name, [*BUILT_IN, *neighbours])
    raise InputError(f"The data {path} does not exist, or is neither a file nor a folder. {hint}")


def _file(path: Path, request: Request) -> Dataset:
    if files.has_suffix(path, files.MEDIA):
        return folders.read(path.parent, [path.name], request)
    if files.has_suffix(path, (".npz", ".npy")):
        return archives.read(path, request)
    if published.HEART.fullmatch(path.name):
        return published.heart_disease([path], request)
    if series.is_ucr(path) or (request.like and request.like.modality == "signal"):
        return series.read([path], request)
    if files.has_suffix(path, (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder or file inside.")
    if files.has_suffix(path, (".pkl", ".pickle", ".pt", ".pth", ".parquet", ".json", ".h5", ".mat", ".dcm")):
        raise InputError(f"feal does not read {path.suffix} files such as {path}. Save it as .csv or .npz.")
    return tabular.read_files([path], request)


def _folder(folder: Path, request: Request) -> Dataset:
    own = [path for path in files.children(folder) if path.is_file()]
    tables = [path for path in own if files.has_suffix(path, files.TABLES)]
    if manifests := [path for path in tables if path.stem.casefold() == "manifest"]:
        return tabular.read_files(manifests[:1], request)
    if ucr := [path for path in own if series.is_ucr(path)]:
        return series.read(ucr, request)
    if heart := [path for path in own if published.HEART.fullmatch(path.name)]:
        return published.heart_disease(heart, request)
    if dataset := published.by_table(folder, request):
        return dataset
    media = files.walk(folder, files.MEDIA)
    if media and (dataset := published.by_names(folder, media, request)):
        return dataset
    tables = tables or [folder / name for name in files.walk(folder, files.TABLES) if name.count("/") == 1]
    if media and (manifests := [path for path in tables if tabular.is_manifest(path, request)]):
        return tabular.read_files(manifests, request)
    if media:
        return folders.read(folder, media, request)
    if tables:
        return tabular.read_files(tables, request)
    if len(arrays := [path for path in own if path.suffix.lower() == ".npz"]) == 1:
        return archives.read(arrays[0], request)
    raise InputError(
        f"Found no data in {folder}: no manifest, images, recordings, tables, UCR files or single .npz file. "
        "Give the folder or file that holds them."
    )
