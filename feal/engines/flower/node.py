"""A real centre's node configuration decides what a server may ask of it."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, ValidationError

from feal.config import Experiment, parsing, plugins
from feal.config.policy import Policy
from feal.errors import FealError, InputError
from feal.federation.messages import Failure
from feal.progress import Event, print_lines
from feal.storage import access
from feal.storage.folders import CentreFolder

if TYPE_CHECKING:
    from feal.site import Site

Text = Annotated[str, Field(min_length=1)]


class NodeConfig(Policy):
    """The content of a centre's `node.toml`: its policy, and where its files are."""

    site: Text
    """The centre's name in the federation."""
    data: Text
    """Its data: a file, a folder, or a reader as `file.py:function`."""
    state: Text
    """The folder for its labels, checkpoints and caches."""
    ood: dict[str, str] = Field(default_factory=dict)
    """Its out-of-distribution sets, by the names that an experiment gives them."""
    plugins: str = ""
    """A folder of plug-in files that an experiment may name."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Check a configuration whose keys are dotted."""
        if missing := [key for key in ("site", "data", "state") if key not in config]:
            raise InputError(f'node.toml lacks {", ".join(missing)}. Add a line such as {missing[0]} = "…".')
        try:
            return cls.model_validate(parsing.with_settings({}, config))
        except ValidationError as error:
            raise InputError(f"node.toml: {parsing.explain(error, cls)}") from None

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the `node.toml` in a folder. Relative paths start there."""
        config, base = (
            cls.of(dict(parsing.leaves(parsing.read_toml(folder / "node.toml")))),
            folder.absolute(),
        )
        data = parsing.anchor_paths({"data": {"source": config.data, "ood": config.ood}}, base)["data"]
        given = {key: path for key in ("state", "plugins") if (path := getattr(config, key))}
        paths = {key: str(base / Path(path).expanduser()) for key, path in given.items()}
        return config.model_copy(update={"data": data["source"], "ood": data["ood"], **paths})

    def admit(self, sent: str) -> Experiment:
        """Return the server's experiment, with every path in it replaced by one that this centre chose."""
        try:
            experiment = Experiment.model_validate_json(sent)
        except ValidationError as error:
            explained = parsing.explain(error, Experiment)
            raise InputError(f"{explained} Do the server and this centre run the same feal?") from None
        # Only the server runs a plug-in that aggregates. It needs the replies unmasked.
        aggregates = plugins.is_plugin(experiment.train.aggregation)
        stand_in = {"train.aggregation": "fedavg", "privacy.secure": False} if aggregates else {}
        code = {"model.backbone": experiment.model.backbone, "query.strategy": experiment.query.strategy}
        code |= {
            k: v for k, v in experiment.plugins().items() if k not in ("data.source", "train.aggregation")
        }
        return experiment.updated(
            {
                **{key: self._permitted(key, value) for key, value in code.items()},
                "data.source": self.data,
                "data.ood": {key: self.ood[key] for key in experiment.data.ood if key in self.ood},
                **stand_in,
            }
        )

    def _permitted(self, key: str, value: str) -> str:
        """Return a plain name, or this centre's copy of a plug-in."""
        if not plugins.in_file(value):
            # timm would follow `local-dir:PATH` and `hf-hub:ADDRESS`.
            if re.fullmatch(r"(timm:)?\w[\w.-]*", value):
                return value
            raise InputError(f"A centre takes only a plain name or a plug-in file for {key}, not '{value}'.")
        file, function = plugins.split(value.replace("\\", "/"))
        copy = Path(self.plugins).expanduser() / file.name
        if not self.plugins or not copy.is_file():
            raise InputError(
                f"{key} needs {file.name}. This centre agrees by putting a copy in the folder that "
                "its node.toml names as plugins."
            )
        return f"{copy}:{function}"

    @property
    def folder(self) -> Path:
        return Path(self.state).expanduser().absolute()

    def run_folder(self, run: str) -> Path:
        return CentreFolder(self.folder).run(run)

    def open(self, experiment: Experiment, run: str) -> "Site":
        return self.open_in(self.run_folder(run), experiment)

    def open_in(self, folder: Path, experiment: Experiment) -> "Site":
        # The caches of decoded data and of published weights follow this, unless they are set elsewhere.
        os.environ["XDG_CACHE_HOME"] = str(CentreFolder(self.folder).cache)
        from feal.site import real_site

        return real_site(self.site, experiment, experiment.data.source, folder, self, _print_steps)

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """Keep a failure's reason at the centre, since it may name a sample, a file or a label."""
        from feal.site.policy import Refused

        try:
            yield
        except Refused:
            raise
        except Exception as error:
            failure = Failure.of(error)
            hint = f"The centre has the reason in {self._log(failure.reason)}."
            if failure.bad_input:
                raise InputError(f"Its data does not fit the experiment. {hint}") from None
            raise FealError(f"It could not serve the request. {hint}") from None

    def _log(self, reason: str) -> str:
        """Write down why a request failed, and say where."""
        entry = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {reason}"
        print(entry, flush=True)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with access.touch(CentreFolder(self.folder).problems).open("a", encoding="utf-8") as log:
                log.write(entry + "\n")
            return f"{CentreFolder.problems.name} in its state folder"
        except OSError:
            return "its node's output"


def _print_steps(event: Event) -> None:
    """A site is opened again and again, so its notes would fill the node's output."""
    if event.total:
        print_lines(event)
