"""Which answer stands, where a sample has several: a correction replaces, and a disagreement is reviewed."""

from collections import Counter
from collections.abc import Callable
from itertools import combinations

from pydantic import BaseModel

from feal.annotation.ledger import Answer
from feal.annotation.statement import REVIEW, Statement

DISPUTED = "(readers disagree)"
"""The source of the ledger's entry that takes a sample out of training until it is reviewed."""

Said = dict[Answer, Statement]
"""What the files say of one sample."""
Alike = Callable[[str, str, str], bool]
"""Whether two labels of a sample agree."""


class Agreement(BaseModel):
    """Between the first two readers of each sample that has two."""

    samples: int = 0
    agreed: int = 0
    kappa: float | None = None


def heard(history: list[Answer]) -> dict[tuple[str, str], str | None]:
    """What each source last said of each sample."""
    return {(answer.id, answer.source): answer.label for answer in history}


def disputed(history: list[Answer]) -> list[str]:
    return [sample for sample, source in {a.id: a.source for a in history}.items() if source == DISPUTED]


def news(claims: dict[str, Said], history: list[Answer], alike: Alike, problems: list[str]) -> list[Answer]:
    """What the ledger is to be told. The last answer for a sample is the one that stands."""
    before, standing = heard(history), {answer.id: answer for answer in history}
    ever, open_ = {(answer.id, answer.label) for answer in history}, set(disputed(history))
    found = []
    for sample, said in claims.items():
        fresh = [a for a in said if before.get((sample, a.source), ...) != a.label]
        added = [a for a in fresh if (sample, a.source) not in before and not said[a].reader]
        verdicts = [a for a in said if said[a].file == REVIEW and (a in fresh or sample in open_)]
        if verdicts or (sample in open_ and len(added) == 1):
            found += [*fresh, (verdicts or added)[-1]]
        elif stale := [
            a
            for a in added
            if standing.get(sample) in said
            and a.label != standing[sample].label
            and (sample, a.label) in ever
        ]:
            # A new file that repeats an answer since corrected may be an old copy, or a full export.
            first, second = (
                f"{said[a].where} says '{a.label or 'skip'}'" for a in (stale[0], standing[sample])
            )
            problems.append(f"{first} of '{sample}', but {second}. Change or remove one.")
        elif fresh or sample in open_:
            everyone = sample in open_ or any(said[a].reader for a in fresh)
            outcome = _outcome([*(a for a in said if everyone and a not in fresh), *fresh], alike)
            found += (
                [*(a for a in fresh if a != outcome), outcome] if fresh or outcome.source != DISPUTED else []
            )
    return found


def _outcome(rivals: list[Answer], alike: Alike) -> Answer:
    """A skip gives way to a colleague's label."""
    labelled, sample = [answer for answer in rivals if answer.label is not None], rivals[0].id
    if all(alike(str(a.label), str(b.label), sample) for a, b in combinations(labelled, 2)):
        return (labelled or rivals)[-1]
    return Answer(sample, None, DISPUTED)


def readings(said: Said) -> dict[str, str]:
    """Each reader's label. A reader who gave no name is known by the file."""
    return {
        (a.source == own.source and own.reader) or a.source: a.label
        for a, own in said.items()
        if a.label and own.file != REVIEW
    }


def agreement(claims: dict[str, Said], alike: Alike, with_kappa: bool) -> Agreement:
    """κ is Scott's and Fleiss's, which does not ask who is the first reader."""
    pairs = [(*list(own.values())[:2], s) for s, said in claims.items() if len(own := readings(said)) > 1]
    found = Agreement(samples=len(pairs), agreed=sum(alike(*pair) for pair in pairs))
    counts = Counter(label for *labels, _ in pairs for label in labels)
    if with_kappa and len(counts) > 1:
        chance = sum((count / counts.total()) ** 2 for count in counts.values())
        found.kappa = (found.agreed / found.samples - chance) / (1 - chance)
    return found
