"""A verdict says in sentences what the results allow one to conclude. Its first is its headline."""

from collections.abc import Iterator

from feal.report import status, words
from feal.report.comparison import Comparison, effects, first_like
from feal.report.results import PRECISION, Benchmark, Run, setting
from feal.report.statistics import POWER
from feal.storage.records import CEILING

RESUME = "The same command resumes it."


def of_run(run: Run) -> list[str]:
    planned, progress = run.record.cycles, status.of_run(run)
    if not run.cycles:
        return ["No cycle has finished yet.", *progress.waiting(), RESUME]
    labels, name = words.count(run.cycles[-1].labels, "label"), run.metric.title
    if run.final is not None:
        said = [f"Pooled {name} is {run.final:.3f} with {labels}.", *run.caveats]
        if ends := run.intervals().get(run.metric.name):
            said.append(f"On {progress.test_set()}, its 95% interval is from {ends[0]:.3f} to {ends[1]:.3f}.")
            said += run.interval_caveats
        said += [*run.binning([run.metric.name]), *_details(run, name)]
    elif any(site.test is None for site in run.record.sites.values()):
        said = [f"Trained on {labels}, with no score: the sites have too few test or audit labels for one."]
    elif any(site.test for site in run.record.sites.values()):
        said = [f"Trained on {labels}, with no score: no site with a test set answered in the last cycle."]
    else:
        said = [f"Trained on {labels}, with no score: no site has a test set."]
    if len(run.cycles) < planned:
        said.append(f"This is cycle {len(run.cycles)} of the {planned} planned.")
    said += [*progress.privacy, *progress.waiting()]
    return [*said, "One run cannot show that a strategy is better than another; feal benchmark can."]


def _details(run: Run, name: str) -> list[str]:
    said, (labels, scores), sites = [], run.curve(), run.site_finals()
    if len(scores) > 1:
        said.append(f"It began at {scores[0]:.3f} with {words.count(int(labels[0]), 'label')}.")
    if run.calibrated and (plain := run.score(plain=True)) is not None:
        said.append(f"Without calibration it ends at {plain:.3f}.")
    if run.metric.name != PRECISION and (precision := run.pooled(PRECISION)) is not None:
        said.append(f"Of the queried samples, {precision:.1%} were of a known class.")
    if len(set(sites.values())) > 1:
        ends = min(sites, key=sites.__getitem__), max(sites, key=sites.__getitem__)
        low, high = (f"{sites[site]:.3f} ({words.site(site)})" for site in ends)
        said.append(
            f"{'The sites that share their scores' if run.withheld else 'Sites'} range from {low} to {high}."
        )
    apart = {run.held_out, *run.withheld, *(site for site, about in run.record.sites.items() if about.parts)}
    if run.held_out and (unseen := run.score(run.held_out)) is not None:
        said.append(f"At {words.site(run.held_out)}, which is held out and not pooled, it is {unseen:.3f}.")
    if untested := [words.site(site) for site in run.record.sites if site not in sites.keys() | apart]:
        said.append(f"The pooled {name} has no test samples from {words.listed(untested, last='or')}.")
    return said


def of_comparison(group: Comparison) -> list[str]:
    headline, *rest = _findings(group)
    return [headline, *group.caveats, *rest]


def _findings(group: Comparison) -> list[str]:
    name, ceiling = group.metric.title, group.estimate(CEILING)
    bound = [f"With all labels, {name} is {words.estimate(ceiling)}."] if ceiling else []
    if not group.finals:
        return [f"No {group.noun} has finished a trial." if ceiling else "No test set gave a score.", *bound]
    leader, best = next(iter(group.finals.items()))
    if len(group.finals) == 1:
        seeds = words.count(len(group.values(leader)), "seed")
        return [f"{leader} reaches {name} {words.estimate(best)} over {seeds}.", *bound]
    end = "highest" if group.metric.direction > 0 else "lowest"
    said = [_outcome(group, name), f"The {end} mean is {leader}'s, {words.estimate(best)}."]
    if group.control in group.finals:
        said += _against_control(group)
    else:
        said.append(f"There is no {group.control} baseline. --control names another.")
    said += [*_ties(group), *_more_seeds(group)]
    if len({frozenset(group.values(each)) for each in group.finals}) > 1:
        said.append(
            f"The {group.nouns} finished different seeds: trust the paired differences, not the means."
        )
    spent = {(seed, run.cycles[-1].labels) for each in group.finals for seed, run in group.runs[each].items()}
    if len(spent) > len(dict(spent)):
        said.append(f"The {group.nouns} did not all end with the same number of labels.")
    return [*said, *bound]


def _outcome(group: Comparison, name: str) -> str:
    if all(difference.p is None for difference in group.pairs.values()):
        return f"It takes two or more shared seeds to tell {group.nouns} apart."
    if winners := group.against(group.control, -1):
        verb = "beats" if len(winners) == 1 else "beat"
        return f"{words.listed(winners, 4)} {verb} {group.control} on final {name}."
    if losers := group.against(group.control, 1):
        return f"{group.control} beats {words.listed(losers, 4)} on final {name}."
    for rival in group.rivals:
        if beaten := group.against(rival, 1):
            return f"{rival} beats {words.listed(beaten, 4)} on final {name}."
    which = words.listed(group.finals) if len(group.finals) == 2 else f"the {len(group.finals)} {group.nouns}"
    return f"These seeds cannot tell {which} apart on final {name}."


def _against_control(group: Comparison) -> list[str]:
    said, winners = [], group.against(group.control, -1)
    rival = (winners or group.rivals)[0]
    if gain := group.pairs.get((rival, group.control)):
        said.append(
            f"{rival} differs from {group.control} by {words.estimate(gain.estimate, '+.3f')}, "
            f"and is ahead in {gain.wins} of {words.count(gain.seeds, 'seed')}."
        )
    if winners and (needed := group.labels_to_reach(rival)) is not None:
        spent = [group.runs[group.control][seed].cycles[-1].labels for seed in group.values(group.control)]
        said.append(
            f"Its mean curve reaches {group.control}'s final score at about {needed:,.0f} labels, "
            f"where {group.control} spent {sum(spent) / len(spent):,.0f}."
        )
    if winners and (losers := group.against(group.control, 1)):
        said.append(f"{group.control} beats {words.listed(losers)}.")
    return said


def _ties(group: Comparison) -> Iterator[str]:
    """Where the seeds tell some apart, name those that they do not."""
    if any(difference.sign for difference in group.pairs.values()):
        if level := group.against(group.control, 0):
            yield f"The seeds cannot tell {words.listed(level, last='or')} from {group.control}."
        if level := group.against(group.rivals[0], 0):
            yield f"The seeds cannot tell {group.rivals[0]} from {words.listed(level, last='or')}."


def _more_seeds(group: Comparison) -> list[str]:
    """Say how many seeds would tell the leading rival from the control, or else the two leaders apart."""
    first, second = (group.rivals[0], group.control) if group.control in group.finals else group.rivals[:2]
    if not (difference := group.pairs.get((first, second))) or (needed := difference.seeds_needed) is None:
        return []
    return [
        f"If {first} and {second} differ as measured, it would take {words.seeds(needed)} seeds to have an "
        f"{POWER:.0%} chance of showing it."
    ]


def of_settings(groups: list[Comparison]) -> list[str]:
    """Say what `--vary` changed, for each strategy."""
    said, found = [], effects(groups)
    firsts = {group.setting: first_like(group, groups).setting for group in groups}
    for first in dict.fromkeys(firsts[other] for other, _ in found):
        signs = {f"{name} with {to}": d.sign for (to, name), d in found.items() if firsts[to] == first}
        for sign, verb in ((1, "Better"), (-1, "Worse")):
            if cases := [case for case in signs if signs[case] == sign]:
                said.append(f"{verb} than with {first}: {words.listed(cases)}.")
        if not any(signs.values()):
            said.append(f"The seeds cannot tell any other setting from {first}.")
    return said


def mixture(benchmark: Benchmark) -> list[str]:
    """Warn if the cycles were not all run by the same revision of the methods."""
    runs = benchmark.runs()
    newest = max((cycle.method for run in runs for cycle in run.cycles), default=0)
    if not (older := [run for run in runs if any(cycle.method < newest for cycle in run.cycles)]):
        return []
    folders = (run.folder.path.relative_to(benchmark.path).as_posix() for run in older)
    return [
        f"These trials are not comparable: {len(older)} of {len(runs)} have cycles from an earlier version "
        f"of feal, whose methods have since been corrected ({words.listed(folders, 4)}). Delete their "
        "folders and first-cycles, and run the benchmark again."
    ]


def shortfall(benchmark: Benchmark) -> list[str]:
    """Name the trials that are missing from the statistics."""
    said = list(benchmark.failures)
    for cell in benchmark.record.skipped:
        said.append(f"{cell.strategy} with {setting(cell.varied)} was skipped: {cell.reason}")
    if benchmark.pending:
        names = "; ".join(benchmark.pending[:5]) + ("; …" if len(benchmark.pending) > 5 else "")
        said.append(f"{words.count(len(benchmark.pending), 'trial')} still to finish ({names}).")
    return said
