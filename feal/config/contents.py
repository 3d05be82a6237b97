"""A Python object is known by a digest of what it is made of, which is the same in every process.

A pickle would not do: it names a function without its code, or holds the code's file and line numbers, which
differ each time that a notebook's cell is run.
"""

import copyreg
import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)
# Python's own entries in a class, some of which appear only once the class has been used.
_BOOKKEEPING = frozenset(
    [
        *("__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
        *("__doc__", "__annotations__", "__dataclass_fields__"),
    ]
)


class Contents:
    """A digest follows the user's code into all that it refers to. Installed code counts by its name."""

    def __init__(self, subject: object) -> None:
        self.modules: set[str] = set()
        """The user's modules, which a worker may be unable to import."""
        self._seen: dict[int, tuple[object, bytes]] = {}
        self.digest = self._digest(subject).hex()[:16]

    def _digest(self, value: object) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"itself"  # Kept alive, or another object could take its id.
            whole = hashlib.sha256(type(value).__name__.encode())
            for part in self._parts(value):
                whole.update(part.data if isinstance(part, _Raw) else self._digest(part))
            self._seen[id(value)] = value, whole.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
        if type(value) in (tuple, list):
            yield from value
        elif type(value) in (dict, MappingProxyType):
            yield from list(value.items())
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self._digest, value))
        elif isinstance(value, np.ndarray):
            yield str(value.dtype), value.shape
            yield value.tolist() if value.dtype.hasobject else _Raw(value)
        elif torch and isinstance(value, torch.Tensor):
            yield str(value.dtype), tuple(value.shape), value.requires_grad
            if not torch.nn.parameter.is_lazy(value):
                yield _Raw(value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8).numpy())
        elif pandas and isinstance(value, pandas.DataFrame):
            yield from value.items()
        elif pandas and isinstance(value, pandas.Series):
            yield str(value.dtype), value.to_numpy(), value.index
        else:
            yield from self._code_parts(value)

    def _code_parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type):
            yield value.__name__
            if self._is_users(value.__module__):
                yield value.__bases__, {k: v for k, v in sorted(vars(value).items()) if k not in _BOOKKEEPING}
        elif isinstance(value, property):
            yield value.fget, value.fset
        elif isinstance(value, staticmethod | classmethod | cached_property):
            yield value.func if isinstance(value, cached_property) else value.__func__
        else:
            yield from _reduced(value)

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        yield function.__name__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A variable that has no value yet.
                yield cell.cell_contents
        if not self._is_users(module := function.__globals__.get("__name__", "__main__")):
            yield module
            return
        yield (code := function.__code__), function.__defaults__, function.__kwdefaults__, vars(function)
        variables, attributes = (
            _names(code, "LOAD_GLOBAL", "LOAD_NAME"),
            _names(code, "LOAD_ATTR", "LOAD_METHOD"),
        )
        yield self._named(function.__globals__, variables, attributes, ())

    def _named(
        self, space: dict[str, Any], names: list[str], attributes: list[str], within: tuple[ModuleType, ...]
    ) -> list[object]:
        """The names' values, and the attributes of those that are the user's modules."""
        found: list[object] = []
        for name in filter(space.__contains__, names):
            found += [name, value := space[name]]
            if isinstance(value, ModuleType) and value not in within and self._is_users(value.__name__):
                found.append(self._named(vars(value), attributes, attributes, (*within, value)))
        return found

    def _is_users(self, module: str) -> bool:
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        installed = "site-packages" in file or "dist-packages" in file
        if module != "__main__" and (
            installed or module.partition(".")[0] in {*sys.stdlib_module_names, "feal"}
        ):
            return False
        if file.endswith(".py"):
            self.modules.add(module)
        return True


class _Raw:
    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _names(code: CodeType, *operations: str) -> list[str]:
    """Those that these operations read, also in inner functions."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname in operations]
    return sorted(
        set(names).union(*(_names(c, *operations) for c in code.co_consts if isinstance(c, CodeType)))
    )


def _reduced(value: Any) -> list[object]:
    """What `copy` would rebuild it from. An open file or a lock has nothing but its type."""
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return []
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
