"""A run may go on with more cycles, another budget, or new samples, classes or sites."""

from collections.abc import Mapping
from dataclasses import replace

from feal.config import Experiment
from feal.config.changes import changed
from feal.errors import InputError
from feal.federation.messages import Description
from feal.maths.arrays import part, prefixed
from feal.methods.algorithm import Previous
from feal.models import ModelRunner
from feal.schema import Schema, Summary, mask_names, name_key, same_scale
from feal.storage.records import Change, RunRecord, SiteRecord
from feal.targets import target_for


def grown(
    stored: RunRecord,
    experiment: Experiment,
    replies: Mapping[str, Description],
    finished: int,
    by_roster: bool = False,
) -> RunRecord:
    """The stored run with all that has changed since.

    A class or a site joins the next cycle to be trained. All else begins with the next query. Where the
    sites take part `by_roster`, one that has not replied has left.
    """
    if experiment.query.cycles < (done := finished - sum(cycle <= finished for cycle in stored.refits)):
        raise InputError(f"query.cycles is {experiment.query.cycles}, but the run has finished {done}.")
    trained, queried = finished + 1, max(finished, *(reply.drawn for reply in replies.values())) + 1
    agreed, sites = _with_classes(stored.agreed, experiment, replies), stored.sites | site_records(replies)
    changes = [
        Change(cycle=queried, kind="cycles" if key == "query.cycles" else "budget", text=f"{text}.")
        for key, text in changed(stored.experiment, experiment).items()
        if key.startswith("query.")
    ]
    for name in agreed.classes[len(stored.agreed.classes) :]:
        changes.append(Change(cycle=trained, kind="class", text=f"The class '{name}' is new."))
    for name, site in sites.items():
        if (before := stored.sites.get(name)) is None:
            _require_like(agreed, name, replies[name])
            changes.append(Change(cycle=trained, kind="site", text=f"The site '{name}' is new."))
        elif text := _other_sizes(name, before, site):
            changes.append(Change(cycle=queried, kind="samples", text=text))
        left, back = f"The site '{name}' has left.", f"The site '{name}' is back."
        was = next((c.text for c in reversed(stored.changes) if c.text in (left, back)), back)
        if (by_roster or name in replies) and (now := back if name in replies else left) != was:
            changes.append(Change(cycle=trained, kind="site", text=now))
    update = {"experiment": experiment, "agreed": agreed, "sites": dict(sorted(sites.items()))}
    return stored.model_copy(update=update | {"changes": [*stored.changes, *changes]})


def _other_sizes(name: str, before: SiteRecord, now: SiteRecord) -> str | None:
    """Say how a site's sizes have changed. One that masks does not give its test set's."""
    has = f"The site '{name}' has {now.pool} samples in its pool"
    if before.test is None or now.test is None:
        return f"{has}, where it had {before.pool}." if before.pool != now.pool else None
    if (before.pool, before.test) == (now.pool, now.test):
        return None
    return f"{has} and {now.test} to test on, where it had {before.pool} and {before.test}."


def site_records(replies: Mapping[str, Description]) -> dict[str, SiteRecord]:
    return {
        name: SiteRecord(fingerprint=reply.fingerprint, pool=reply.pool, test=reply.test, parts=reply.parts)
        for name, reply in replies.items()
    }


def _with_classes(agreed: Schema, experiment: Experiment, replies: Mapping[str, Description]) -> Schema:
    """Add the new classes last, so that the others keep their places. The scaling stays as it was agreed."""
    listed = {name_key(str(name)) for name in experiment.data.classes or agreed.classes}
    if gone := [name for name in agreed.classes if name_key(name) not in listed]:
        raise InputError(f"data.classes no longer has '{gone[0]}'. A run can gain a class, but not lose one.")
    classes, values = list(agreed.classes), [list(same) for same in agreed.mask_values]
    for summary in (reply.summary for reply in replies.values()):
        if summary.mask_values and not experiment.data.mask_values:
            _add_mask_values(summary, classes, values, are_named=bool(experiment.data.classes))
        for place, name in enumerate(summary.classes):
            found = summary.mask_values[place] if place < len(summary.mask_values) else [str(len(classes))]
            if name_key(name) in map(name_key, classes):
                continue
            target_for(agreed).require_room_for(name)
            if values and set(found) & {value for same in values for value in same}:
                if experiment.data.classes:
                    raise InputError(
                        f"The new class '{name}' needs a mask value of its own, after the others."
                    )
                continue  # The same value under another name, as where a site has masks of one class alone.
            classes.append(name)
            values += [found] if values else []
    return agreed.model_copy(update={"classes": classes, "mask_values": values})


def _add_mask_values(summary: Summary, classes: list[str], values: list[list[str]], are_named: bool) -> None:
    """Give each value that is new in the masks a class, since it would otherwise pass for background."""
    for place, found in enumerate(summary.mask_values):
        known = {value for same in values for value in same}
        if not (new := [value for value in found if value not in known]):
            continue
        is_binary = len(values) == len(summary.mask_values) == 2 and {*new} <= {"1", "255"}
        alike = {*found, "1", "255"} if is_binary else set(found)
        if same := next((same for same in values[bool(place) :] if alike.intersection(same)), None):
            same += new
        elif not are_named:
            classes.append(mask_names([new] * 3)[-1])
            values.append(new)
        elif name_key(summary.classes[place]) in map(name_key, classes):
            raise InputError(
                f"Some masks hold the new value {new[0]}. Say which class it is in data.mask_values."
            )


def _require_like(agreed: Schema, name: str, reply: Description) -> None:
    summary = reply.summary
    shared = {column.name for column in agreed.columns} & {column.name for column in summary.columns}
    fields = "task", "modality", "sound", "encoded", "plan"
    same = all(getattr(summary, field) == getattr(agreed, field) for field in fields)
    fits = agreed.geometry.takes_channels(summary.geometry.channels)
    if not (same and (2 * len(shared) >= len(agreed.columns) if agreed.columns else fits)):
        raise InputError(f"The new site '{name}' has another kind of data than the run, or other columns.")
    is_text = {column.name: column.categories is not None for column in agreed.columns}
    for column in summary.columns:
        has_text, has_numbers = column.categories is not None, column.moments is not None
        if column.name in is_text and (has_numbers if is_text[column.name] else has_text):
            raise InputError(
                f"Column '{column.title}' holds {'text' if has_text else 'numbers'} at the new site "
                f"'{name}', but not in the run. Write it as the other sites do."
            )
    if not same_scale(summary.intensity, agreed.intensity):
        raise InputError(
            f"The images of the new site '{name}' range over {summary.intensity}, but the run's over "
            f"{agreed.intensity or 'their number type'}. Save them with 8 bits, on the run's scale."
        )


def widened(previous: Previous, runner: ModelRunner) -> Previous:
    """The cycle before, for a model that may have gained a class. Its optimisers then start anew."""
    classes = len(runner.schema.classes)
    if len(previous.record.training_counts()) >= classes:
        return previous
    record = previous.record.widened(classes).model_copy(update={"optimisers": {}})
    onward = prefixed("weights", runner.widened(part(previous.onward, "weights")))
    return replace(previous, record=record, weights=runner.widened(previous.weights), onward=onward)
