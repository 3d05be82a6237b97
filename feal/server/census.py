"""The server learns what the sites' data holds: from each site, or as sums where replies are masked."""

from collections.abc import Mapping
from typing import NamedTuple

from feal.config.data import DataConfig
from feal.errors import InputError
from feal.federation import census
from feal.federation.federation import OPENING, Federation
from feal.federation.messages import Description
from feal.schema import Plan, Schema, agree, agree_form, planning, scaling
from feal.targets import TARGETS, Target

LEAKING = (
    "The split or the audit leaks at {count} of the centres, so scores will flatter the model. Each has "
    "the reason in its warnings.txt."
)


class Findings(NamedTuple):
    """What the sites' data holds, taken together."""

    is_tested: bool
    warnings: list[str]
    caveats: list[str]


def findings(federation: Federation, replies: Mapping[str, Description]) -> Findings:
    if not federation.secure:
        return Findings(
            any(reply.test for reply in replies.values()),
            [text for reply in replies.values() for text in reply.warnings],
            [text for reply in replies.values() for text in reply.caveats],
        )
    total, _ = federation.sum(census.TESTS, census.CountTests(cycle=0), replies, OPENING)
    caveats = [LEAKING.format(count=total["leaking"])] if total["leaking"] else []
    return Findings(bool(total["samples"]), caveats, caveats)


def planned(federation: Federation, replies: Mapping[str, Description], config: DataConfig) -> Plan | None:
    """Choose the grid and the intensity rule from the sum of the sites' histograms, if they wait for that."""
    summaries = {name: reply.summary for name, reply in replies.items()}
    if not (waiting := [name for name, summary in summaries.items() if summary.needs_plan]):
        return None
    first = summaries[waiting[0]]
    if others := [name for name in summaries if name not in waiting]:
        raise InputError(
            f"Sites differ in their kind of data: '{waiting[0]}' has scans or masks that need one grid, and "
            f"'{others[0]}' has not. Give all sites data of one kind."
        )
    _require_centres(federation, replies)
    channels = max(summary.sample_geometry.channels for summary in summaries.values())
    request = census.CountGrids(cycle=0, channels=channels, axes=len(first.sample_geometry.size))
    total, _ = federation.sum(census.GRIDS, request, replies, OPENING)
    histograms = planning.parted(total["counts"], channels, request.axes)
    return planning.plan(histograms, config, segmented=TARGETS[first.task].per_pixel)


def _require_centres(federation: Federation, replies: Mapping[str, Description]) -> None:
    fewest = federation.cohort(OPENING).min_centres if federation.secure else 0
    if (learning := sum(reply.pool > 0 for reply in replies.values())) < fewest:
        raise InputError(
            f"Only {learning} of the centres have samples to learn from, but a sum must be over {fewest} "
            "(min_centres). Add centres that have a pool."
        )


def agreed(federation: Federation, replies: Mapping[str, Description]) -> Schema:
    """Agree a new run's schema. Under masks, one sum gives the inputs' means, and another their spread."""
    summaries = {name: reply.summary for name, reply in replies.items()}
    if not federation.secure:
        return agree(summaries)
    _require_centres(federation, replies)
    form, enlarged = agree_form(summaries), scaling.is_enlarged(summaries.values())
    values, _ = federation.sum(
        census.VALUES, census.SumValues(cycle=0, form=form, enlarged=enlarged), replies, OPENING
    )
    mean = scaling.mean_of(values["total"], values["count"])
    request = census.SumSquares(cycle=0, form=form, enlarged=enlarged, arrays={"mean": mean})
    squares = federation.sum(census.SQUARES, request, replies, OPENING)[0]["squares"]
    return scaling.scaled(form, values["count"], mean, squares)


def count_classes(federation: Federation, target: Target) -> None:
    """Enter the federation's class counts in the cycle's record, unless they would be one centre's."""
    record, step = federation.record, f"the class counts of cycle {federation.record.cycle}"
    if len(learning := federation.learning) < (fewest := federation.cohort(step).min_centres):
        if len(learning) == 1:
            raise InputError(
                f"Only '{learning[0]}' has labels to train on in cycle {record.cycle}, so every sum would be "
                "its reply. Another centre must label its min_labels patients: label samples that were "
                "skipped, or start again with a larger query.initial."
            )
        federation.note(
            f"Cycle {record.cycle}: only {len(learning)} centres have labels to train on, so the sums hide "
            f"each among fewer than the {fewest} of min_centres."
        )
    request = census.CountClasses(cycle=record.cycle)
    total, _ = federation.sum(census.ClassCounts(target), request, federation.present, step)
    record.class_counts = total["training"].tolist(), total["validation"].tolist()
