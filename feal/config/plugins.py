"""A plug-in is a user's code behind a reference: `file.py:name`, or one that `objects` has made."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from feal.config import objects
from feal.errors import InputError, did_you_mean


def is_plugin(name: str) -> bool:
    return in_file(name) or objects.is_reference(name)


def in_file(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py") and not objects.is_reference(name)


def name_in(reference: str) -> str:
    """What the user calls the function or class."""
    return split(reference)[1] if in_file(reference) else Path(reference).name


def split(reference: str) -> tuple[Path, str]:
    file, _, function = reference.rpartition(":")
    return Path(file), function


def load(reference: str) -> Callable[..., Any]:
    if objects.is_reference(reference):
        return objects.find(reference)
    file, name = split(reference)
    module = _import(file)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        defined = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
        raise InputError(f"{file} has no function '{name}'. {did_you_mean(name, defined)}")
    return function


def fingerprint(reference: str) -> str:
    """Changes whenever the code behind a reference does."""
    if objects.is_reference(reference):
        return reference
    file, name = split(reference)
    return f"{digest(file)}:{name}"


def digest(file: Path) -> str:
    if not file.is_file():
        raise InputError(f"The plug-in file {file} does not exist.")
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def _import(file: Path) -> ModuleType:
    """Files with the same text in two folders are two modules, since each may read what lies beside it."""
    place = hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:8]
    name = f"feal_plugin_{digest(file)}_{place}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"The plug-in {file} failed to load: {type(error).__name__}: {error}") from error
    return module
