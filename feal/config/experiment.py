"""An experiment is everything that decides a run's result."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PrivateAttr, ValidationError, model_validator

from feal.config import methods as method_tables
from feal.config import parsing, presets
from feal.config.calibration import CalibrationConfig
from feal.config.conflicts import conflicts
from feal.config.data import DataConfig
from feal.config.federation import FaultsConfig, PrivacyConfig
from feal.config.fields import Section, name_or_plugin
from feal.config.model import ModelConfig
from feal.config.origin import Origin, Source
from feal.config.plugins import is_plugin
from feal.config.query import QueryConfig
from feal.config.train import TrainConfig
from feal.errors import InputError, did_you_mean


class Experiment(Section):
    """Build one from keyword arguments shaped like the file, or with `Experiment.load`.

    Where a key takes `file.py:name`, it also takes the function, class or module itself.
    """

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the split, the first labels, the initial weights and every other draw."""
    engine: Literal["local", "flower"] = "local"
    """In this process, or as a Flower simulation on Ray. The results are the same."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number format in which a backbone trains. Weights, heads and predictions stay in float32. `auto` is
    `bfloat16` on a GPU that has it, and otherwise `float32`. A device without `bfloat16` refuses that."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Threads per site. Results are reproducible for a given number."""
    metrics: list[Annotated[str, name_or_plugin()]] = Field(default_factory=list)
    """Your own metrics, each as `file.py:name`, to report beside the built-in ones."""
    methods: dict[str, dict[str, JsonValue]] = Field(default_factory=dict, exclude=True)
    """Tables written `[methods.NAME]`, each with any keys to lay over the rest. `feal benchmark`
    compares them. A run leaves them aside, unless `--method` names one."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    query: QueryConfig = QueryConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    faults: FaultsConfig = FaultsConfig()
    privacy: PrivacyConfig = PrivacyConfig()

    _origin: Origin = PrivateAttr()
    _unchecked: frozenset[str] = PrivateAttr()
    _file: Path | None = PrivateAttr(None)
    _over_file: frozenset[str] = PrivateAttr(frozenset())

    def model_post_init(self, context: Any) -> None:
        self._set_origin(Origin(), (), parsing.settings_in(self.model_dump(exclude_unset=True)))

    def __eq__(self, other: object) -> bool:
        """Experiments with the same values are equal, wherever those came from."""
        return isinstance(other, Experiment) and vars(self) == vars(other)

    @model_validator(mode="before")
    @classmethod
    def _objects_as_text(cls, tree: Any) -> Any:
        if isinstance(tree, dict) and "methods" in tree:
            tree = tree | {"methods": method_tables.read(tree["methods"], Path.cwd())}
        return parsing.with_references(tree)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if found := conflicts(self.model, self.train, self.query, self.calibration):
            raise ValueError(" ".join(found))
        if self.train.sharing == "local" and self.data.hold_out is not None:
            raise ValueError('With train.sharing = "local" no model would serve the site in data.hold_out.')
        return self

    def settings(self) -> dict[str, Any]:
        """Every value, by its dotted key."""
        return parsing.settings_in(self.model_dump())

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def source(self) -> Source | None:
        """What would load this experiment again, if it comes from a user's file."""
        over = {key: value for key, value in self.settings().items() if key in self._over_file}
        return Source(file=self._file, settings=over) if self._file else None

    @property
    def preset_values(self) -> dict[str, Any]:
        return presets.settings(self._origin.preset) if self._origin.preset in presets.files() else {}

    @property
    def unchecked(self) -> frozenset[str]:
        """The keys that the user gave, unless a stored run or a benchmark has accepted them already."""
        return self._unchecked

    def coming_from(self, origin: Origin) -> Self:
        """A copy that has this origin, and whose settings are all accepted."""
        return super().model_copy()._set_origin(origin, (), ())

    def accepted(self) -> Self:
        return self.coming_from(self._origin)

    def _set_origin(self, origin: Origin, unchecked: Iterable[str], given: Iterable[str]) -> Self:
        """`given` are the keys that the user sets on top of `origin`."""
        keys = _listed(given)
        if origin.given is not None:
            origin = origin.model_copy(update={"given": tuple(sorted({*origin.given, *keys}))})
        self._origin, self._unchecked = origin, frozenset({*unchecked, *keys})
        return self

    def _set_file(self, file: Path | None, over: Iterable[str]) -> Self:
        self._file, self._over_file = file, _listed(over)
        return self

    def _derived(self, copy: Self, changed: list[str]) -> Self:
        copy._set_file(self._file, [*self._over_file, *changed])
        return copy._set_origin(self._origin, self._unchecked, changed)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy, before = super().model_copy(update=update, deep=deep), self.settings()
        changed = [key for key, value in copy.settings().items() if value != before.get(key)]
        return self._derived(copy, changed)

    def plugins(self) -> dict[str, str]:
        """The keys whose value is a plug-in's reference: `file.py:name`, or an object's."""
        settings = parsing.flatten(self.model_dump())
        return {key: value for key, value in settings if parsing.takes_plugin(key) and is_plugin(value)}

    @classmethod
    def load(
        cls, file: str | os.PathLike[str] | None = None, settings: Mapping[str, Any] | None = None
    ) -> Self:
        """Read a file or a preset, if any, then apply `settings` such as `{"query.budget": 25}`."""
        if file is None:
            return cls().updated(settings or {})
        path = presets.locate(Path(file))
        tree, folder = parsing.read_toml(path), path.resolve().parent
        methods = method_tables.read(tree.pop("methods", {}), folder)
        parsing.warn_of_namesakes(tree, path)
        tree = parsing.anchor_paths(tree, folder)
        if is_preset := path == presets.files().get(path.stem):
            tree = {"preset": path.stem}
        preset = tree.pop("preset", None)
        given = [*parsing.settings_in(tree), *_keys_set(settings or {})]
        if preset is not None:
            tree = parsing.with_settings(parsing.read_toml(presets.file(preset)), parsing.overrides(tree))
        where = f"{path}{', with the settings given' if settings else ''}: "
        loaded = cls._checked(tree | {"methods": methods}, settings or {}, where)
        loaded._set_file(None if is_preset else path.resolve(), _keys_set(settings or {}))
        return loaded._set_origin(Origin(preset=preset), (), given)

    def updated(self, settings: Mapping[str, Any]) -> Self:
        """A copy with these dotted keys changed, and with relative paths made absolute."""
        copy = self._checked(self.model_dump() | {"methods": self.methods}, settings, "")
        return self._derived(copy, _keys_set(settings))

    def method(self, name: str) -> dict[str, Any]:
        """The dotted keys that this method sets."""
        if name not in self.methods:
            hint = (
                did_you_mean(name, self.methods) if self.methods else "Add a table [methods.NAME] for each."
            )
            raise InputError(f"The experiment has no method '{name}'. {hint}")
        return dict(self.methods[name])

    @classmethod
    def _checked(cls, tree: dict[str, Any], settings: Mapping[str, Any], where: str) -> Self:
        plain = {key: value for key, value in settings.items() if not method_tables.is_key(key)}
        tree = parsing.with_settings(tree, parsing.with_references(plain))
        tree["methods"] = method_tables.changed(tree["methods"], settings)
        try:
            return cls.model_validate(parsing.anchor_paths(tree, Path.cwd()))
        except ValidationError as error:
            raise InputError(where + parsing.explain(error, cls)) from None


def assigned(words: Iterable[str], flag: str) -> dict[str, Any]:
    """The settings that words of the form `KEY=VALUE` make. `KEY=` restores a default."""
    settings: dict[str, Any] = {}
    defaults = Experiment().settings()
    del defaults["data.source"]  # An empty path is more likely a shell variable that was never set.
    for word in words:
        key, value = parsing.split_assignment(word, flag)
        settings[key] = defaults[key] if not value.strip() and key in defaults else parsing.parse_value(value)
    return settings


def _listed(keys: Iterable[str]) -> frozenset[str]:
    """The keys as the reference lists them, so that `query.options.k` is `query.options`."""
    return frozenset(".".join(key.split(".")[: 1 if key.startswith("metrics.") else 2]) for key in keys)


def _keys_set(settings: Mapping[str, Any]) -> list[str]:
    """A whole table, as in `{"train": {…}}`, replaces every key of that table."""
    keys = []
    for key in settings:
        table = getattr(Experiment.model_fields.get(key), "default", None)
        keys += (
            [f"{key}.{name}" for name in type(table).model_fields] if isinstance(table, Section) else [key]
        )
    return [key for key in keys if not method_tables.is_key(key)]
