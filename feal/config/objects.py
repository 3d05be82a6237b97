"""A Python object can stand in place of `file.py:name`.

An experiment holds only text, so `refer` keeps the object in this process and gives a reference to it,
`memory:DIGEST/NAME`, which `plugins.load` resolves. `Experiment(...)`, `updated` and `load` do this for every
key that takes a plug-in, so code that takes an object from a user just passes it on, as in
`experiment.updated({"model.backbone": module})`.

The digest is of the object's code and values. It is all that a run's folder stores, and it tells a later
process whether it was given the same object. Workers are handed the objects by the call that starts them.
"""

import copy
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feal.errors import InputError

PREFIX = re.compile(r"memory:([0-9a-f]{16})/")
HANDOVER = "FEAL_OBJECTS"
"""The variable that names a file of packed objects, in a Flower simulation that feal starts."""

Plugin = Callable[..., Any]

_kept: dict[str, Plugin] = {}
_before_runs: dict[str, str] = {}


@dataclass(frozen=True)
class Backbone:
    """A module, or a function that returns one. Training gets copies, and so leaves the user's as it was."""

    original: Plugin

    def __call__(self, shape: tuple[int, ...]) -> Any:
        from torch import nn

        return copy.deepcopy(self.original if isinstance(self.original, nn.Module) else self.original(shape))


def is_reference(text: str) -> bool:
    return bool(PREFIX.match(text))


def digest_in(reference: str) -> str:
    return reference.partition("/")[0].removeprefix("memory:")


def name_of(plugin: object) -> str:
    """A `Strategy`'s name, a function's or a class's, or else that of the object's class."""
    plugin = getattr(plugin, "func", plugin)  # As of a `functools.partial`.
    names = (getattr(plugin, attribute, None) for attribute in ("name", "__name__"))
    name = next((name for name in names if isinstance(name, str)), type(plugin).__name__)
    return re.sub(r"[^\w-]+", "_", name.strip("<>")) or "object"


def refer(plugin: Plugin, name: str) -> str:
    reference = f"memory:{_digest(plugin)}/{name}"
    _kept[reference] = plugin
    return reference


def refreshed(reference: str) -> str:
    """Refer to the object as it is now: a notebook may have changed a variable that it uses."""
    return refer(find(reference), Path(reference).name)


def find(reference: str) -> Plugin:
    if reference not in _kept and (file := os.environ.get(HANDOVER)):
        unpack(Path(file).read_bytes())
    if reference not in _kept:
        raise InputError(
            f"'{Path(reference).name}' was a Python object, of which a run stores no copy. "
            "Pass the object again, from Python."
        )
    return _kept[reference]


def forget(reference: str) -> None:
    _kept.pop(reference, None)


def excuse_changes(references: Iterable[str]) -> None:
    """After a run: what it has itself changed in these objects, such as a list of their calls, is no edit."""
    for reference in filter(is_reference, references):
        _before_runs.setdefault(_digest(_kept[reference]), digest_in(reference))


def pack(references: Iterable[str]) -> bytes:
    """The objects among these plug-ins, for the workers of this call. Never to be stored in a run."""
    import cloudpickle

    from feal.config.contents import Contents

    packed = {}
    for reference in filter(is_reference, references):
        plugin = find(reference)
        modules = Contents(plugin).modules - cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as stack:
            for module in map(sys.modules.__getitem__, modules):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                packed[reference] = cloudpickle.dumps(plugin)
            except Exception as error:
                raise InputError(
                    f"'{Path(reference).name}' cannot be sent to other processes: {error}. "
                    'Keep that out of it, or use engine = "local" and one worker.'
                ) from error
    return pickle.dumps(packed)


def unpack(packed: bytes) -> None:
    _kept.update({reference: pickle.loads(plugin) for reference, plugin in pickle.loads(packed).items()})


def _digest(plugin: Plugin) -> str:
    from feal.config.contents import Contents

    digest = Contents(plugin).digest
    return _before_runs.get(digest, digest)
