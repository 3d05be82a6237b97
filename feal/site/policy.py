"""A site holds an experiment to its centre's `Policy`."""

from collections.abc import Iterable

from feal.assembly import Method
from feal.config import Experiment
from feal.config.policy import Policy
from feal.data import Dataset
from feal.data.inputs import Features
from feal.data.tables.reader import header_key
from feal.data.tables.roles import USUAL
from feal.errors import InputError, listed
from feal.schema import Schema, Summary, merged_names, name_key

__all__ = ["Policy", "Refused"]


class Refused(InputError):
    """The policy does not allow it. The words hold nothing of the data, so the server may be told them."""


def admitted(experiment: Experiment, policy: Policy) -> Experiment:
    """The experiment as the centre reads its data for it, unless it names what the centre did not declare."""
    data = experiment.data
    labels = _names(policy.label)
    if data.label not in ("auto", "none"):
        _require("data.label", _beyond(_names(data.label), labels), "label")
    _require_classes("data.classes", [*(data.classes or ()), *data.unknown], policy)
    for key in "features", "categorical":
        _require(f"data.{key}", _beyond(getattr(data, key) or (), policy.columns or ()), "columns")
    for role in "site", "split", "group", "id":
        usual = "auto", "none", *USUAL[role]
        _require(f"data.{role}", _beyond([getattr(data, role)], [*usual, *(policy.columns or ())]), "columns")
    if policy.label == "auto":
        # With its usual column out of the way, another would be taken for the label.
        named = [*data.ignore, data.path, data.mask]
        _require("The experiment", [name for name in named if not _beyond([name], USUAL["label"])], "label")
    return experiment.updated({"data.label": policy.label}) if data.label == "auto" else experiment


def require_first_batch(experiment: Experiment, policy: Policy) -> None:
    """People may label more than they are asked to. A simulated annotator would leave the run stuck."""
    query = experiment.query
    first = query.initial or query.budget
    if query.oracle != "human" and isinstance(first, int) and first < policy.min_labels:
        raise Refused(
            f"A site holds labels back until it has those of {policy.min_labels} patients (min_labels), so a "
            f"first batch of {first} would train nothing. Set query.initial to {policy.min_labels} or more."
        )


def undeclared_columns(dataset: Dataset, policy: Policy) -> list[str]:
    """The columns that were read as features, and that the centre has not declared."""
    inputs = dataset.inputs
    headers = inputs.headers if isinstance(inputs, Features) else []
    return _beyond(headers, policy.columns) if policy.columns else []


def with_declared_classes(summary: Summary, experiment: Experiment, policy: Policy) -> Summary:
    """List the declared classes, so that the summary does not say which of them the centre has."""
    if policy.classes is None:
        return summary
    if _undeclared_classes(summary.classes, policy):
        raise Refused("Its labels hold a class that it has not declared under `classes` in its node.toml.")
    if experiment.data.classes or summary.task != "classification":
        return summary
    unknown = set(map(name_key, map(str, experiment.data.unknown)))
    names = merged_names(name for name in map(str, policy.classes) if name_key(name) not in unknown)
    if names.keys() == set(map(name_key, summary.classes)):
        return summary
    return summary.model_copy(update={"classes": list(names.values())})


def require_declared(schema: Schema, policy: Policy, own_columns: Iterable[str] = ()) -> None:
    """Refuse an agreed form that has an undeclared class, or one of these undeclared columns of the site."""
    _require_classes("The federation", schema.classes, policy)
    own = set(map(header_key, own_columns))
    _require("The run", [c.title for c in schema.columns if header_key(c.title) in own], "columns")


def sums_features(method: Method) -> bool:
    return any(statistic.sums_features() for statistic in method.statistics.values())


def require_consent(method: Method, policy: Policy) -> None:
    """Sums of features need consent, whichever head, strategy or plug-in asks for them."""
    if policy.analytic:
        return
    if asking := [kind.__name__ for kind, sent in method.statistics.items() if sent.sums_features()]:
        raise Refused(
            f"The experiment asks for sums of features ({listed(asking)}), which say much of a class that "
            "has few labels. A centre agrees by setting analytic = true in its node.toml. The preset "
            "few-labels-feal needs none."
        )


def _names(label: str | list[str]) -> list[str]:
    return [label] if isinstance(label, str) else label


def _beyond(columns: Iterable[str], declared: Iterable[str]) -> list[str]:
    keys = set(map(header_key, declared))
    return [name for name in columns if header_key(name) not in keys]


def _undeclared_classes(classes: Iterable[str | int], policy: Policy) -> list[str]:
    keys = {name_key(str(name)) for name in policy.classes or ()}
    return [name for name in map(str, classes) if keys and name_key(name) not in keys]


def _require_classes(subject: str, classes: Iterable[str | int], policy: Policy) -> None:
    _require(subject, _undeclared_classes(classes, policy), "classes")


def _require(subject: str, undeclared: list[str], key: str) -> None:
    if undeclared:
        raise Refused(
            f"{subject} names {listed(map(repr, undeclared))}, which this centre has not declared. A centre "
            f"agrees by giving it under `{key}` in its node.toml."
        )
