"""Every layout is read into a `Dataset`: one table of samples, beside their decoded inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from feal.config.data import DataConfig
from feal.data import duplicates, files
from feal.data.cache import CacheEntry
from feal.data.inputs import Features, Inputs, Pictures
from feal.data.media.cases import CaseReader
from feal.data.media.intensity import ImageSurvey, IntensityScale
from feal.data.media.masks import Legend, Mask, PackedMasks
from feal.data.media.placement import ModelGrid, is_padded
from feal.data.sample_table import name_digests
from feal.data.samples import Samples
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.schema import Levels, Modality, Plan, Schema, TaskName, planning
from feal.schema.geometry import GEOMETRIES, Geometry, Slice, Volume

OnProgress = Callable[[int, int], None]


class Derived(BaseModel):
    """A study keeps what was derived from its data as a whole, so that new samples change nothing."""

    model_config = ConfigDict(frozen=True)

    task: TaskName
    shape: tuple[int, ...] = ()
    """The shape in which images, volumes or signals are stored."""
    intensity: Levels | None = None
    plan: Plan | None = None
    categorical: tuple[str, ...] = ()
    """The columns of a table that hold text."""
    decimal: Literal["auto", ".", ","] = "auto"
    guesses: dict[str, bool] = Field(default_factory=dict)
    """As `Dataset.guesses`."""


@dataclass(frozen=True)
class ReadRequest:
    """A request tells a reader what to read. With `like`, that is new input for a model of that schema."""

    config: DataConfig
    on_progress: OnProgress | None = None
    like: Schema | None = None
    trained_with: dict[str, str] = field(default_factory=dict)
    """The training data's settings for some roles. New input may have those columns, and need not."""
    multilabel: bool = False
    label_columns: Sequence[str] = ()
    """Where multi-label data is asked for, and by which columns. `config` then speaks of classification."""
    derived: Derived | None = None
    """What the study that the data belongs to has settled already."""

    @classmethod
    def of(cls, config: DataConfig, on_progress: OnProgress | None) -> "ReadRequest":
        columns = config.label if isinstance(config.label, list) else []
        if columns and config.task not in ("auto", "multilabel"):
            raise InputError(
                f"data.label lists several columns, which data.task = '{config.task}' cannot use."
            )
        if not columns and config.task != "multilabel":
            return cls(config, on_progress)
        request = cls(config, on_progress, multilabel=True, label_columns=columns)
        return request.with_settings(task="classification", label="auto" if columns else config.label)

    @property
    def scale(self) -> IntensityScale:
        given = self.config.intensity
        declared = (given[0], given[1]) if given else None
        settled = self.like or self.derived
        return IntensityScale(self.config.bit_depth, declared, settled.intensity if settled else None)

    @property
    def plainly(self) -> bool:
        """Whether to heed as little of DICOM's headers as the runs and models of format 2 did."""
        return self.config.intensity_rule == "bytes"

    @property
    def model_input(self) -> Geometry | None:
        """The layout of the samples that the model takes, if this is new input for one."""
        return self.like.sample_geometry if self.like else None

    @property
    def wants_volumes(self) -> bool:
        return isinstance(self.model_input, Volume) if self.like else self.config.unit == "volume"

    def reader(
        self, shape: tuple[int, ...], scale: IntensityScale, plan: Plan | None, has_masks: bool
    ) -> CaseReader:
        """Make the reader that brings images or scans to this shape, or to the plan's."""
        config, size = self.config, plan.size if plan else shape[1:]
        grid = ModelGrid(size, is_padded(config, plan), plan)
        segmented = bool(self.like.mask_values) if self.like else has_masks
        delivers = config.mask_grid == "own"
        return CaseReader(shape[0], grid, scale, Legend.of(config), segmented, delivers, self.plainly)

    def with_settings(self, **settings: object) -> "ReadRequest":
        return replace(self, config=self.config.model_copy(update=settings))

    def report(self, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(done, total)


@dataclass(frozen=True)
class Masks:
    """A data set's masks are stored as the values in their files, beside the class of each value."""

    stored: Mask
    """(N, H, W); meaningless where a sample has no mask."""
    digests: Array
    value_digests: Array
    """Unlike `digests`, these do not depend on the order in which the masks' values were met."""
    classes: list[list[str]]
    """The values of each class, background first."""
    ignored: str | None = None
    packed: PackedMasks | None = None

    @classmethod
    def cached(cls, entry: CacheEntry, legend: Legend) -> "Masks":
        stored = Mask(entry.arrays["masks"], entry.facts["values"])
        digests = entry.arrays["mask_digests"], entry.arrays["value_digests"]
        names = "packed_masks", "packed_spans", "sizes", "shown_values"
        packed = PackedMasks(*(entry.arrays[name] for name in names)) if names[0] in entry.arrays else None
        return cls(stored, *digests, entry.facts["classes"], legend.ignored, packed)

    def classes_in(self, row: int) -> set[int]:
        """Give the classes in a mask as it was drawn, with those that the model's grid would lose."""
        places = np.flatnonzero(self.packed.shown[row]) if self.packed else np.unique(self.stored.places[row])
        return set(Legend(self.classes, self.ignored).table(self.stored.values)[places].tolist())

    def at(self, row: int) -> Array:
        table = Legend(self.classes, self.ignored).table(self.stored.values)
        return np.asarray(table[self.stored.places[row]])


@dataclass(frozen=True)
class Account:
    """An account says in words what a reader took for what. `Dataset.reading` is made from it."""

    samples: str = ""
    """Where they are, as in `in folders`."""
    taken: dict[str, str] = field(default_factory=dict)
    """What gave the `label`, `site`, `split` and `group`."""
    unused: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The files that were read, but that no sample names."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A data set holds all samples of all sites, before they are split."""

    title: str
    table: pd.DataFrame
    inputs: Inputs
    digests: Array
    """A digest of each row of `inputs`."""
    masks: Masks | None = None
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list, kw_only=True)
    """Why any split of this data flatters a model."""
    classes: list[str] | None = None
    """The classes, if the experiment or the layout fixes them."""
    unknown: list[str] = field(default_factory=list, kw_only=True)
    """The classes that are outside the task, as the table spells them."""
    multilabel: bool = False
    """Whether each label is a `LabelSet`'s text."""
    named_task: TaskName | None = field(default=None, kw_only=True)
    """The experiment's task, where its labels are stored as those of another."""
    imbalance: float | None = None
    """The thinning that applies unless the experiment names its own."""
    shown: Pictures | None = None
    """The images behind embedded inputs."""
    account: Account = field(default_factory=Account)
    reading: str = ""
    """One line on what was taken for samples, labels, sites and split, and what was left unused. It names
    files and folders, so it is shown where the data is and never sent."""
    survey: ImageSurvey | None = None
    """The images as they were before they were resized and scaled."""
    guesses: dict[str, bool] = field(default_factory=dict)
    """What the labels as a whole seem to imply. A study's first guess holds, so add with `setdefault`."""
    duplicates: str = "auto"
    """The value of `data.duplicates`."""
    earlier_groups: Array | None = None
    """For each sample, a digest of the group that a run has known it to have, or 0."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def task(self) -> TaskName:
        stored_as: TaskName = "multilabel" if self.multilabel else "classification"
        return self.named_task or ("segmentation" if self.masks else stored_as)

    @property
    def modality(self) -> Modality:
        return self.inputs.modality

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape

    @property
    def geometry(self) -> Geometry:
        """The layout of the samples themselves, before any frozen backbone."""
        inputs = self.shown or self.inputs
        return (Slice if "volume" in self.table else GEOMETRIES[inputs.modality])(inputs.shape)

    @property
    def plan(self) -> Plan | None:
        pictures = self.shown or self.inputs
        return pictures.grids.model.plan if isinstance(pictures, Pictures) and pictures.grids else None

    def histograms(self, rows: Array) -> Arrays:
        """Count the images or scans of these rows, as `planning.plan` takes them."""
        assert self.survey
        return planning.histograms(
            self.survey.cases_of(rows), self.geometry.channels, len(self.geometry.size)
        )

    @cached_property
    def rows(self) -> Array:
        return np.asarray(self.table.index)

    def column(self, name: str) -> Array:
        return self.table[name].to_numpy(object) if name in self.table else np.full(len(self), "", object)

    @cached_property
    def is_unknown(self) -> Array:
        return np.asarray(pd.Index(self.column("label")).isin(self.unknown))

    @property
    def is_table(self) -> bool:
        return isinstance(self.inputs, Features) and not self.inputs.encoded

    @property
    def has_only_bytes(self) -> bool:
        """Whether all images came with 8 bits, so that no intensity scale applies to them."""
        if not self.geometry.has_pixels:
            return False
        if self.survey and any(case.channels or case.is_scan for case in self.survey.cases):
            return False
        paths = filter(None, pd.unique(self.column("path")))
        return not any(files.is_volume(path) or files.is_dicom(path) for path in paths)

    @cached_property
    def groups(self) -> Array:
        """A digest of each sample's group, or 0 where it has none."""
        named = name_digests(self.column("group"))
        return named if self.earlier_groups is None else np.where(named == 0, self.earlier_groups, named)

    @cached_property
    def patients(self) -> Array:
        """A digest of each sample's group, or else of its scan, which then stands for a patient."""
        return np.where(self.groups == 0, name_digests(self.column("volume")), self.groups)

    @cached_property
    def copies(self) -> Array:
        """A digest that the copies of one sample share, or 0."""
        if self.duplicates == "together":
            return np.asarray(self.digests[self.rows])
        contents = (self.survey.unscaled(self.digests) if self.survey else self.digests)[self.rows]
        copies = np.zeros(len(self), np.uint64)
        places = np.flatnonzero(pd.Index(contents).duplicated(keep=False))
        if self.duplicates == "apart" or not len(places):
            return copies
        if self.is_table:
            apart = duplicates.by_chance(contents[places], self.patients[places], self.expected_rows(places))
        else:
            apart = duplicates.placeholders(contents, self.patients)[places]
        copies[places[~apart]] = contents[places[~apart]]
        return copies

    def expected_rows(self, places: Array) -> Array:
        """Estimate how often chance would give each sample. It never repeats an image or a recording."""
        if not self.is_table:
            return np.zeros(len(places))
        return duplicates.expected_rows(self.inputs.values, self.rows, self.column("site"), places)

    @cached_property
    def units(self) -> Array:
        """A number for each set of samples that must stay together: a group, a scan, or copies."""
        from scipy.sparse import coo_array, csgraph

        places, firsts = np.arange(len(self)), []
        for links in self.copies, self.groups, name_digests(self.column("volume")):
            codes = pd.factorize(links)[0]
            firsts.append(np.where(links == 0, places, np.unique(codes, return_index=True)[1][codes]))
        edges = (np.tile(places, len(firsts)), np.concatenate(firsts))
        graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(self), len(self)))
        return np.asarray(pd.factorize(csgraph.connected_components(graph, directed=False)[1])[0], np.int64)

    def warned(self, notes: Iterable[str]) -> "Dataset":
        return replace(self, warnings=[*self.warnings, *notes])

    def noting(self, read: Iterable[Path] = (), **taken: str) -> "Dataset":
        """Add to the account further files that were read, and what gave a role."""
        files = [*self.account.files, *map(str, read)]
        return replace(self, account=replace(self.account, taken=self.account.taken | taken, files=files))

    def samples(self, places: Array, ids: Array | None = None) -> Samples:
        """Unless `ids` are given, they are as typed, after their site if several sites use the same ones."""
        if ids is None:
            ids = self.column("id")[places]
            if "origin" in self.table and len(pd.unique(ids)) < len(ids):
                ids = self.column("origin")[places] + "/" + ids
        scans = self.column("volume")[places] if isinstance(self.geometry, Slice) else places
        return Samples(
            inputs=self.inputs,
            shown=self.inputs if isinstance(self.inputs, Pictures) else self.shown,
            rows=self.rows[places],
            names=ids,
            files=self.column("path")[places],
            groups=np.asarray(pd.factorize(self.units[places])[0], np.int64),
            scans=pd.factorize(scans)[0],
            geometry=self.geometry,
        )

    def everything(self) -> Samples:
        return self.samples(np.arange(len(self)))
