"""The server keeps a list of the centres that may connect."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from feal.engines.flower.deployment import keys
from feal.engines.flower.deployment.keys import PublicKeys
from feal.engines.flower.deployment.protocol import Roster
from feal.errors import InputError, clause, did_you_mean
from feal.schema import name_key
from feal.storage import records, store
from feal.storage.folders import ServerFolder


class Registry(BaseModel):
    """`centres.json` has each centre's `node.pub`, by its name."""

    centres: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, server: ServerFolder) -> "Registry":
        return records.read(cls, server.centres) if server.centres.exists() else cls()

    def public(self) -> dict[str, PublicKeys]:
        return {name: PublicKeys.parse(line) for name, line in sorted(self.centres.items())}

    def roster(self) -> Roster:
        return {name: key.masking for name, key in self.public().items()}


def server_folder(path: Path) -> ServerFolder:
    keys.require(path, "ca.crt", "server.crt", "server.key")
    return ServerFolder(path.absolute())


def register(server: ServerFolder, file: Path, site: str) -> None:
    if not site or site != site.strip() or not site.isprintable() or "," in site:
        raise InputError(
            f"{site!r} is no name for a centre. Give the `site` of its node.toml, with no comma."
        )
    try:
        new = PublicKeys.parse(file.read_text("utf-8-sig", "replace"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(
            f"Cannot register {file}: {clause(error)}. The centre writes that with `feal centre keys node`, "
            "which keeps a node.key that exists."
        ) from None
    with _changing(server) as registry:
        for name, known in registry.public().items():
            same_key = known.signing == new.signing or known.masking == new.masking
            if (same_key or name_key(name) == name_key(site)) and (name, known) != (site, new):
                raise InputError(
                    f"'{name}' is registered with {'this' if same_key else 'another'} key already. "
                    "To replace it, first give `feal centre unregister`."
                )
        registry.centres[site] = new.line()


def unregister(server: ServerFolder, site: str) -> None:
    with _changing(server) as registry:
        require_registered(registry, site)
        del registry.centres[site]


def require_registered(registry: Registry, *sites: str) -> None:
    if not registry.centres:
        raise InputError("No centre is registered. Register each with `feal centre register`.")
    for site in sites:
        if site not in registry.centres:
            raise InputError(f"No centre '{site}' is registered. {did_you_mean(site, registry.centres)}")


@contextmanager
def _changing(server: ServerFolder) -> Iterator[Registry]:
    with store.exclusive(server.path, wait=-1, name=".centres.lock"):
        yield (registry := Registry.of(server))
        records.write(server.centres, registry)
