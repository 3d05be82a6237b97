"""What would leave a centre under an experiment, in words for the people who approve it."""

from contextlib import suppress

import numpy as np

from feal.assembly import Method, assemble
from feal.config.privacy import is_masked
from feal.errors import InputError
from feal.evaluation.fine import Evaluate
from feal.federation import census
from feal.methods.analytic.fitting import Level
from feal.schema import Summary, agree
from feal.site import policy as policies
from feal.site.site import Site
from feal.training.rounds import Train, TrainForSum


def foreseen(site: Site) -> Method | None:
    """The site's method. Before the run opens, it is built on the form that the site's data alone gives."""
    with suppress(InputError):
        return _method(site)
    return None


def _summary(site: Site) -> Summary:
    return policies.with_declared_classes(site.data.summary(), site.experiment, site.policy)


def _method(site: Site) -> Method:
    if site.files.schema_file.exists():
        return assemble(site.experiment, site.schema)
    summary = _summary(site)
    if len(summary.classes) < 2 and not summary.mask_values:  # Other centres may have the other classes.
        summary = summary.model_copy(update={"classes": ["one", "another"]})
    return assemble(site.experiment, agree({site.name: summary}))


def what_leaves(site: Site) -> list[str]:
    """Say what the server would be sent, from the statistics that the site serves. Nothing is written."""
    method, policy = _method(site), site.policy
    masked = is_masked(site.experiment, real=True)
    opening = (one for one in census.OF_THE_OPENING if one is not census.GRIDS or site.data.dataset.plan)
    sums = [f"once, {statistic.says}" for statistic in opening]
    for kind, statistic in method.statistics.items():
        # A run trains by one of two requests, and a centre refuses to tally finely.
        if kind not in (Train if masked else TrainForSum, Evaluate):
            says = statistic.says or f"the arrays of its reply to {kind.__name__}"
            sums.append(says[0].lower() + says[1:].removesuffix("."))
    if masked:
        lead = f"Masked, so that the server learns only the total over at least {policy.min_centres} centres"
    else:
        lead = "NOT MASKED, so that the server sees this centre's own"
    lines = [_data(site), _listing("In the clear", _in_the_clear(site, masked)), _listing(lead, sums)]
    if masked:
        own = "go to the server" if policy.site_scores else "stay here"
        lines.append(f"This centre's own scores {own} (site_scores).")
        if Level in method.statistics or site.experiment.train.aggregation == "scaffold":
            lines.append(
                "This experiment gives the server two sums of the same values under different weights. Among "
                "few centres, it can work out one centre's part from them, in spite of the masks."
            )
    lines.append(_patients(site, method))
    if plugins := {key: name for key, name in site.experiment.plugins().items() if key != "data.source"}:
        lines.append(_listing("Code that runs here", [f"{name} ({key})" for key, name in plugins.items()]))
    lines.append("No sample, id or file name leaves, nor a list of samples' labels or predictions.")
    return lines


def _listing(lead: str, items: list[str]) -> str:
    return f"{lead}:" + "".join(f"\n  - {item}" for item in items)


def _quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _data(site: Site) -> str:
    pool, test = site.data.pool, site.data.test
    return (
        f"{site.data.dataset.reading}\nThe pool has {len(pool)} samples, which count as "
        f"{len(np.unique(pool.groups))} patients. The test set has {len(test)}, which count as "
        f"{len(np.unique(test.groups))}."
    )


def _in_the_clear(site: Site, masked: bool) -> list[str]:
    summary, query = _summary(site), site.experiment.query
    items = [
        f"the name {site.name!r}, and the kind and shape of the data",
        f"the classes {_quoted(summary.classes)}",
    ]
    if summary.columns and not summary.encoded:
        items.append(f"the names of the columns {_quoted([column.title for column in summary.columns])}")
    items += [
        f"the categories of {c.title!r}: {_quoted(c.categories)}" for c in summary.columns if c.categories
    ]
    if summary.intensity:
        items.append("the pixel values that are black and white")
    items.append("how many samples are in the pool, labelled, held back and waiting in the queue")
    if query.oracle == "human":
        items.append("whether any label has been corrected since the last fit")
    items.append("the version of feal, whether this centre has approved, and that a request has failed")
    if not masked:
        items.append("the data's title, one hash of all of it, the test set's size, and warnings with counts")
    elif site.policy.site_scores:
        items.append("the test set's size")
    if query.allocation == "adaptive":
        items.append("how many unlabelled samples have a priority above each of the server's thresholds")
    return items


def _patients(site: Site, method: Method) -> str:
    policy = site.policy
    if policy.min_labels == 1:
        return (
            "With min_labels = 1, two cycles' replies can differ by one patient, and give that patient away."
        )
    text = (
        f"Each reply rests on no patient or at least {policy.min_labels}, and two cycles' replies differ by "
        "none or by at least as many (min_labels). Fewer new labels wait, and an erased sample is dropped at "
        "once."
    )
    if policies.sums_features(method):
        text += (
            " Sums of features leave (analytic). One class's sum can change by as few as "
            f"{policy.min_of_class} patients, and for a table such a sum can give their rows away."
        )
    if Train in method.statistics:
        text += " A trained model can reveal something of the samples that it learnt from."
    return text
