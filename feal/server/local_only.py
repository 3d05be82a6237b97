"""`train.sharing = "local"`: each site has a run of its own, and their scores are gathered in each cycle."""

from collections.abc import Mapping
from dataclasses import dataclass

from feal.assembly import Method
from feal.errors import WaitingForLabels
from feal.federation.federation import Federation
from feal.federation.messages import Conclude, Description, Message, Transport
from feal.maths.arrays import Arrays
from feal.progress import Event, silent
from feal.schema import Schema
from feal.server import cycles
from feal.storage import records
from feal.storage.folders import RunFolder
from feal.storage.records import Cost, CycleRecord, Limits, RunRecord
from feal.training.algorithm import Previous


@dataclass(frozen=True)
class _OneSite:
    """A federation of one. It takes the names of the classes from the others, so that scores compare."""

    transport: Transport
    name: str
    agreed: Schema

    def sites(self) -> list[str]:
        return [self.name]

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        if isinstance(requests.get(self.name), Conclude):
            return {}  # The run that gathers the scores concludes for all.
        replies = self.transport.exchange(requests)
        if isinstance(reply := replies.get(self.name), Description):
            summary = reply.summary.model_copy(
                update=self.agreed.model_dump(include={"classes", "mask_values"})
            )
            replies[self.name] = reply.model_copy(update={"summary": summary})
        return replies

    def flush(self) -> None:
        self.transport.flush()


def side_by_side(
    run: RunRecord, method: Method, folder: RunFolder, federation: Federation, previous: Previous | None
) -> Arrays:
    """No model is shared, so the cycle's model file holds no weights."""
    cycle = previous.record.cycle + 1 if previous else 1
    _advance(run, folder, federation, cycle)
    own = {site: cycles.recorded(folder.local_only(site), cycle) for site in federation.members}
    record = federation.record = _joined(cycle, own)
    requests = {
        site: method.evaluation.request_for(own[site], folder.local_only(site).model()[1], regions=False)
        for site in own
    }
    with federation.phase("evaluate"):
        method.evaluation.score(federation, requests)
    # A site's unfamiliar inputs are to be told by its own model, and not by those of the others.
    novel = {f"auroc_{name}" for name in run.experiment.data.ood}
    record.scores = [score for score in record.scores if not (score.site and score.metric in novel)]
    record.scores += [s for part in own.values() for s in part.scores if s.site and s.metric in novel]
    cycles.save(run, folder, record, {}, Limits())
    return {}


def _advance(run: RunRecord, folder: RunFolder, federation: Federation, cycle: int) -> None:
    """Sites that wait for their annotators do not hold up the others."""
    experiment, waiting = run.experiment, []
    for place, site in enumerate(federation.members):
        text = f"Cycle {cycle} of {experiment.query.cycles}: site '{site}' alone"
        done = cycle - 1 + place / len(federation.members)
        federation.progress(Event(text=text, done=done, total=experiment.query.cycles))
        own, transport = folder.local_only(site), _OneSite(federation.transport, site, run.agreed)
        if own.model_file.exists() and own.model()[0].cycle > cycle:
            own.model_file.unlink()  # The whole run is being trained again.
        try:
            cycles.run_cycles(experiment, own, transport, silent, cycle, cycles.together)
        except WaitingForLabels as error:
            waiting.append(str(error).splitlines())
    if waiting:
        first, *_, last = waiting[0]
        raise WaitingForLabels("\n".join([first, *(line for lines in waiting for line in lines[1:-1]), last]))


def _joined(cycle: int, own: Mapping[str, CycleRecord]) -> CycleRecord:
    record = CycleRecord(cycle=cycle, method=records.METHOD, present=list(own))
    for part in own.values():
        record.holdings |= part.holdings
        record.optimisers |= part.optimisers
        record.rounds = max(record.rounds, part.rounds)
        record.all_labels |= part.all_labels
        for phase, cost in part.costs.items():
            before = record.costs.get(phase, Cost())
            record.costs[phase] = Cost(**{key: value + getattr(before, key) for key, value in cost})
    return record
