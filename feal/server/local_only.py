"""Under `train.sharing = "local"`, each site has a separate run, and each cycle gathers their scores."""

from collections.abc import Mapping
from dataclasses import dataclass

from feal.errors import WaitingForLabels
from feal.federation.messages import Conclude, Describe, Description, Message, Transport
from feal.maths.arrays import Arrays
from feal.methods.algorithm import Previous
from feal.progress import silent
from feal.schema import Schema
from feal.server import cycles
from feal.server.server import Server
from feal.storage.records import Cost, CycleRecord, Limits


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
        if isinstance(requests.get(self.name), Describe):
            requests = {self.name: Describe(plan=self.agreed.plan)}
        replies = self.transport.exchange(requests)
        if isinstance(reply := replies.get(self.name), Description):
            summary = reply.summary.model_copy(
                update=self.agreed.model_dump(include={"classes", "mask_values"})
            )
            replies[self.name] = reply.model_copy(update={"summary": summary})
        return replies

    def flush(self) -> None:
        self.transport.flush()


def run_cycle(server: Server, cycle: int, previous: Previous | None) -> Arrays:
    """Run a cycle at each site, and score them together. No model is shared, so there are no weights."""
    method, folder, federation = server.method, server.folder, server.federation
    _advance(server, cycle)
    parts = {site: folder.local_only(site).cycle(cycle) for site in federation.members}
    record = federation.record = _joined(cycle, parts)
    requests = {
        site: method.evaluation.request_for(part, folder.local_only(site).model()[1])
        for site, part in parts.items()
    }
    with federation.phase("evaluate"):
        method.evaluation.score(federation, requests)
    # A site's unfamiliar inputs are to be told by its model, and not by those of the others.
    novel = method.evaluation.examiner.novelty_metrics
    record.scores = [score for score in record.scores if not (score.site and score.metric in novel)]
    record.scores += [s for part in parts.values() for s in part.scores if s.site and s.metric in novel]
    server.save_cycle({}, Limits())
    return {}


def _advance(server: Server, cycle: int) -> None:
    """Bring each site's run to the end of a cycle. Those that wait for annotators hold up no other."""
    federation, waiting = server.federation, []
    for place, site in enumerate(federation.members):
        server.show(cycle, f"site '{site}' alone", place / len(federation.members))
        folder = server.folder.local_only(site)
        transport = _OneSite(federation.transport, site, server.run.agreed)
        if folder.model_file.exists() and folder.model()[0].cycle > cycle:
            folder.model_file.unlink()  # The whole run is being trained again.
        try:
            cycles.run_cycles(server.run.experiment, folder, transport, silent, cycle, federation.guarded)
        except WaitingForLabels as error:
            waiting.append(str(error).splitlines())
    if waiting:
        first, *_, last = waiting[0]
        raise WaitingForLabels("\n".join([first, *(line for lines in waiting for line in lines[1:-1]), last]))


def _joined(cycle: int, parts: Mapping[str, CycleRecord]) -> CycleRecord:
    record = CycleRecord(cycle=cycle, present=list(parts))
    for site, part in parts.items():
        record.holdings |= part.holdings
        record.decisions += [decision.model_copy(update={"site": site}) for decision in part.decisions]
        record.optimisers |= part.optimisers
        record.rounds = max(record.rounds, part.rounds)
        record.all_labels |= part.all_labels
        for phase, cost in part.costs.items():
            before = record.costs.get(phase, Cost())
            record.costs[phase] = Cost(**{key: value + getattr(before, key) for key, value in cost})
    return record
