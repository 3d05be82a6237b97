"""feal's messages travel as the content of Flower's.

One Flower message carries the requests of every site that a node serves, since a simulation hands each node
only ten messages a second.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ValidationError

from feal.federation.messages import Failure, Message, decode, encode

ROLL_CALL = "roll_call"
SERVE = "serve"
Header = TypeVar("Header", bound=BaseModel)


class Job(NamedTuple):
    """What a simulated node must know to open its sites. It goes with every request."""

    experiment: str
    """As JSON."""
    run: str
    """The run's folder."""


def pack(messages: Mapping[str, Message]) -> RecordDict:
    content = RecordDict()
    packed: dict[int, Array] = {}  # Sites are sent the same model, which Ray then carries once.
    encoded = {site: encode(message) for site, message in messages.items()}  # Held, so that no id is reused.
    for site, (kind, fields, arrays) in encoded.items():
        packed |= {id(array): Array(array) for array in arrays.values() if id(array) not in packed}
        content[f"fields/{site}"] = ConfigRecord({"kind": kind, "json": fields})
        content[f"arrays/{site}"] = ArrayRecord({name: packed[id(array)] for name, array in arrays.items()})
    return content


def unpack(content: RecordDict, site: str) -> Message:
    """A site's message. The other side is not trusted: whatever is not well formed becomes a `Failure`."""
    try:
        fields = content.config_records[f"fields/{site}"]
        arrays = {name: array.numpy() for name, array in content.array_records[f"arrays/{site}"].items()}
        return decode(str(fields["kind"]), str(fields["json"]), arrays)
    except Exception as error:
        return Failure(reason=f"its message was malformed ({type(error).__name__}: {str(error)[:200]})")


def sites_in(content: RecordDict) -> list[str]:
    return [key.removeprefix("fields/") for key in content.config_records if key.startswith("fields/")]


def pack_requests(job: Job, requests: Mapping[str, Message]) -> RecordDict:
    content = pack(requests)
    content["job"] = ConfigRecord(job._asdict())
    return content


def job_in(content: RecordDict) -> Job:
    return Job(*(str(content.config_records["job"][field]) for field in Job._fields))


def with_header(content: RecordDict, version: str, header: BaseModel) -> RecordDict:
    """Between real centres and their server, a message says which feal sent it, and what it is about."""
    fields = {"version": version, "kind": type(header).__name__, "json": header.model_dump_json()}
    content["feal"] = ConfigRecord({**fields})
    return content


def version_in(content: RecordDict) -> str:
    return str(content.config_records.get("feal", ConfigRecord()).get("version", "of an unknown version"))[
        :40
    ]


def header_in(content: RecordDict, kind: type[Header]) -> Header | None:
    """The header, if it is a well-formed one of this kind."""
    fields = content.config_records.get("feal", ConfigRecord())
    try:
        return kind.model_validate_json(str(fields["json"])) if fields["kind"] == kind.__name__ else None
    except (KeyError, ValidationError):
        return None
