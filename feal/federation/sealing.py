"""How a request for a masked sum is put together, and what a share of that sum looks like."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from feal.federation import keys, messages
from feal.federation.fixed_point import WORD, Field, FixedPoint
from feal.federation.messages import Request, Sealed
from feal.federation.statistic import Layout, Statistic

MASKED, OWN = "masked", "own"
"""A share holds the masked row, and under `own/` the arrays of the centre's own scores, if it agrees."""


def seal(
    requests: Mapping[str, Request], nonces: Mapping[str, str], serial: int, learning: list[str], own: bool
) -> Sealed:
    """Make one request of the centres' several, which may differ in their `per_site` fields alone."""
    first, *others = requests.values()
    apart = set(first.per_site)
    common = first.model_dump_json(exclude=apart)
    for other in others:
        same_arrays = other.arrays.keys() == first.arrays.keys() and all(
            array is first.arrays[name] for name, array in other.arrays.items()
        )
        if not same_arrays or other.model_dump_json(exclude=apart) != common:
            raise ValueError(f"A masked sum needs the same {type(first).__name__} for all centres.")
    return Sealed(
        cycle=first.cycle,
        kind=type(first).__name__,
        common=common,
        parts={site: request.model_dump(mode="json", include=apart) for site, request in requests.items()},
        nonces=dict(nonces),
        serial=serial,
        learning=learning,
        own=own,
        arrays=first.arrays,
    )


def unseal(sealed: Sealed, site: str) -> Request:
    """Take out one centre's request. Raises `ValueError` if the centres are asked for different things."""
    kind = messages.kind_named(sealed.kind)
    if not issubclass(kind, Request) or sealed.parts.keys() != sealed.nonces.keys():
        raise ValueError("it does not ask all centres for a sum")
    if odd := sorted({field for part in sealed.parts.values() for field in part} - set(kind.per_site)):
        raise ValueError(f"it gives the centres different values of {odd[0]}")
    request = kind.model_validate_json(json.dumps(json.loads(sealed.common) | sealed.parts[site]))
    if request.cycle != sealed.cycle:
        raise ValueError("it names two cycles")
    return request.model_copy(update={"arrays": sealed.arrays})


def digest(sealed: Sealed) -> bytes:
    """A digest of everything in a request: all nonces, every centre's part, and the arrays."""
    arrays = {
        name: [array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()]
        for name, array in sealed.arrays.items()
    }
    return keys.digest(sealed.model_dump(mode="json"), arrays)


def coding(statistic: Statistic[Any], layout: Layout, centres: int) -> FixedPoint:
    fields = {
        name: Field(shape, dtype, statistic.precision(name, dtype))
        for name, (shape, dtype) in layout.items()
        if statistic.is_summed(name)
    }
    return FixedPoint(fields, centres)


def share_layout(statistic: Statistic[Any], layout: Layout, size: int, own: bool) -> Layout:
    """The arrays of a share whose row has `size` words."""
    plain = {f"{OWN}/{name}": form for name, form in layout.items() if own and statistic.is_own(name)}
    return {MASKED: ((size,), WORD), **plain}
