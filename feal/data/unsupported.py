"""feal does not read these formats. It refuses them by name, and says how to convert them."""

from collections.abc import Iterable
from pathlib import Path

from feal.data import files
from feal.errors import InputError

_AS_TABLE = "Save the table as .csv or .parquet"
_AS_ARRAYS = "Save the data as .npz or .csv"
_AS_NIFTI = "Convert the files to NIfTI, or to PNG"
_MEDIA = {
    "NRRD": (".nrrd .nhdr", _AS_NIFTI),
    "MetaImage": (".mha .mhd", _AS_NIFTI),
    "Analyze": (".img .hdr", _AS_NIFTI),
    "MGH or MINC": (".mgz .mgh .mnc", _AS_NIFTI),
    "a whole-slide format": (".svs .ndpi .mrxs .scn .czi", "Cut the slides into PNG or JPEG tiles"),
    "HEIF or JPEG 2000": (".heic .heif .avif .jp2 .j2k", "Convert the images to PNG"),
    "compressed audio": (".mp3 .m4a .aac .wma", "Convert the recordings to WAV or FLAC"),
    "video": (".mp4 .avi .mov .mkv .webm", "Save its frames as images"),
    "EDF": (".edf .bdf", _AS_ARRAYS),
    "WFDB": (".hea", _AS_ARRAYS),
}
_FORMATS = _MEDIA | {
    "ARFF": (".arff", "Save the data as .csv, or give UCR's .tsv files"),
    "sktime's .ts format": (".ts .tsf", "Save the series as .npz, or give UCR's .tsv files"),
    "LIBSVM": (".libsvm .svm .svmlight", _AS_TABLE),
    "SPSS": (".sav .zsav .por", _AS_TABLE),
    "Stata": (".dta", _AS_TABLE),
    "SAS": (".sas7bdat .xpt", _AS_TABLE),
    "R data": (".rds .rda .rdata", _AS_TABLE),
    "Arrow, ORC or Avro": (".feather .arrow .orc .avro", _AS_TABLE),
    "a spreadsheet format": (".ods .xlsb .numbers", "Save the table as .xlsx or .csv"),
    "a database": (".sqlite .sqlite3 .duckdb .mdb .accdb", _AS_TABLE),
    "JSON": (".json .jsonl .ndjson", _AS_TABLE),
    "XML": (".xml", _AS_TABLE),
    "HDF5 or NetCDF": (".h5 .hdf5 .h5ad .nc", _AS_ARRAYS),
    "MATLAB": (".mat", _AS_ARRAYS),
    "TFRecord": (".tfrecord .tfrecords .tfrec", _AS_ARRAYS),
    "a pickle": (".pkl .pickle .pt .pth .joblib", _AS_ARRAYS),
}
_BY_SUFFIX = {suffix: name for name, (suffixes, _) in _FORMATS.items() for suffix in suffixes.split()}
UNREAD_MEDIA = tuple(suffix for suffix, name in _BY_SUFFIX.items() if name in _MEDIA)
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_OPENINGS = {b"\n@relation": "ARFF", b"\n@problemname": "sktime's .ts format"}


def refuse(path: Path) -> None:
    """Refuse a file whose suffix, or else whose start, shows a format that is not read."""
    if files.has_suffix(path, files.MEDIA + files.GZIPPED):
        return
    if files.has_suffix(path, ARCHIVES):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder or file inside.")
    if name := _BY_SUFFIX.get(path.suffix.lower()) or _by_content(path):
        raise InputError(f"{path} is {name}, which feal does not read. {_FORMATS[name][1]}.")


def fault(path: str) -> str | None:
    """End a sentence about files like this one, if their suffix is of a format that is not read."""
    name = _BY_SUFFIX.get(Path(path).suffix.lower())
    return name and f"files in {name}, which feal does not read. {_FORMATS[name][1]}."


def refuse_commonest(root: Path, names: Iterable[str]) -> None:
    """Refuse a folder by its commonest files, so that a stray one does not speak for the rest."""
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        by_suffix.setdefault(Path(name).suffix.lower(), []).append(name)
    for alike in sorted(by_suffix.values(), key=len, reverse=True)[:20]:
        refuse(root / alike[0])


def _by_content(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return next((name for opening, name in _OPENINGS.items() if opening in b"\n" + start.lower()), None)
