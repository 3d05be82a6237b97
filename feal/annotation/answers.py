"""A sample may have several answers. A correction replaces an answer, and a disagreement goes to review."""

from collections import Counter
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

from pydantic import BaseModel

from feal.annotation.ledger import Answer
from feal.maths.arrays import Array
from feal.storage.folders import SiteFolder

REVIEW = SiteFolder.review.name
"""The list of samples on which readers disagree. What is said there settles it."""
DISPUTED = "(readers disagree)"
"""The source of the ledger's entry that takes a sample out of training until it is reviewed."""


class Submission(NamedTuple):
    """One answer as a person gave it, before it is checked or matched to a sample."""

    file: str
    """Its name in the queue folder."""
    where: str
    ticket: str
    id: str = ""
    text: str = ""
    drawing: Callable[[], Array] | None = None
    """In place of a text: gives a mask of class indices."""
    reader: str = ""
    row: str = ""
    """Its cell in the column `row`, which a queue has once the rows of a table without ids have moved."""

    @property
    def source(self) -> str:
        return f"{self.file}: {self.reader}" if self.reader else self.file


Candidates = dict[Answer, Submission]
"""One sample's valid answers, each with the submission that it came from."""
Alike = Callable[[str, str, str], bool]
"""Whether two labels of a sample agree."""


class Agreement(BaseModel):
    """How often the first two readers agree, over the samples that have two."""

    samples: int = 0
    agreed: int = 0
    kappa: float | None = None


def last_by_source(history: list[Answer]) -> dict[tuple[str, str], str | None]:
    """What each source last said of each sample."""
    return {(answer.id, answer.source): answer.label for answer in history}


def disputed(history: list[Answer]) -> list[str]:
    return [sample for sample, source in {a.id: a.source for a in history}.items() if source == DISPUTED]


def resolve(
    candidates: dict[str, Candidates], history: list[Answer], alike: Alike, problems: list[str]
) -> list[Answer]:
    """Return the answers that the ledger must now record. The last one for a sample stands."""
    before, current = last_by_source(history), {answer.id: answer for answer in history}
    ever, in_review = {(answer.id, answer.label) for answer in history}, set(disputed(history))
    found = []
    for sample, said in candidates.items():
        fresh = [a for a in said if before.get((sample, a.source), ...) != a.label]
        added = [a for a in fresh if (sample, a.source) not in before and not said[a].reader]
        verdicts = [a for a in said if said[a].file == REVIEW and (a in fresh or sample in in_review)]
        if verdicts or (sample in in_review and len(added) == 1):
            found += [*fresh, (verdicts or added)[-1]]
        elif stale := [
            a
            for a in added
            if current.get(sample) in said and a.label != current[sample].label and (sample, a.label) in ever
        ]:
            # A new file that repeats an answer since corrected may be an old copy, or a full export.
            first, second = (
                f"{said[a].where} says '{a.label or 'skip'}'" for a in (stale[0], current[sample])
            )
            problems.append(f"{first} of '{sample}', but {second}. Change or remove one.")
        elif fresh or sample in in_review:
            everyone = sample in in_review or any(said[a].reader for a in fresh)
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


def readings(said: Candidates) -> dict[str, str]:
    """Each reader's label. A reader who gave no name is known by the file."""
    return {
        (a.source == given.source and given.reader) or a.source: a.label
        for a, given in said.items()
        if a.label and given.file != REVIEW
    }


def agreement(candidates: dict[str, Candidates], alike: Alike, with_kappa: bool) -> Agreement:
    """κ is Scott's and Fleiss's, which does not ask who is the first reader."""
    pairs = [
        (*list(labels.values())[:2], s) for s, said in candidates.items() if len(labels := readings(said)) > 1
    ]
    found = Agreement(samples=len(pairs), agreed=sum(alike(*pair) for pair in pairs))
    counts = Counter(label for *labels, _ in pairs for label in labels)
    if with_kappa and len(counts) > 1:
        chance = sum((count / counts.total()) ** 2 for count in counts.values())
        found.kappa = (found.agreed / found.samples - chance) / (1 - chance)
    return found
