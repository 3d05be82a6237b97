"""The rules by which a sample's answers give it one label. They know nothing of files or databases.

Each reader has one current answer. A verdict takes the place of all answers before it. The answers that are
left must agree, or the sample is disputed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from feal.maths.arrays import Array
from feal.schema import name_key
from feal.storage.folders import SiteFolder

PAGE, REVIEW = SiteFolder.answers.name, SiteFolder.review.name
"""The sources of what is said on the page, and in the list of samples on which readers disagree."""
State = Literal["open", "labelled", "skipped", "disputed"]


class Submission(NamedTuple):
    """One answer as a person gave it in a file, before it is checked or matched to a sample."""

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
    def origin(self) -> str:
        return origin_of(self.file, self.reader)


@dataclass(frozen=True)
class Given:
    """One answer in a sample's history. With neither a label nor a mask, it is a skip."""

    reader: str
    source: str
    """The name of the file that it came from, or `PAGE`."""
    label: str | None
    settles: bool = False
    """Whether it is a verdict."""
    has_mask: bool = False
    time: str = ""
    sequence: int = 0

    @property
    def who(self) -> str:
        """A name is one reader however it is spelt. A reader who gave none is known by the file."""
        return name_key(self.reader) if self.reader else f"/{self.source}"

    @property
    def origin(self) -> str:
        return origin_of(self.source, self.reader)

    @property
    def is_from_review(self) -> bool:
        """Whether it comes from the list of disputes, in whichever format that was saved."""
        return self.source.partition(".")[0] == Path(REVIEW).stem


Alike = Callable[[Given, Given], bool]
"""Whether two different labels of a sample agree all the same, as masks may."""


class Agreement(BaseModel):
    """How often the first two readers agree, over the samples that have two."""

    samples: int = 0
    agreed: int = 0
    kappa: float | None = None


def origin_of(source: str, reader: str) -> str:
    return f"{source}: {reader}" if reader else source


def standing(history: Sequence[Given]) -> list[Given]:
    """The answers that nothing has replaced, oldest first."""
    found: dict[str, Given] = {}
    for given in history:
        found = {} if given.settles else {who: a for who, a in found.items() if who != given.who}
        found[given.who] = given
    return list(found.values())


def settle(history: Sequence[Given], alike: Alike) -> tuple[State, Given | None]:
    """Give a sample's state, and the answer that stands for it. A reader's skip gives way to a label."""
    answers = standing(history)
    rivals = [given for given in answers if given.label is not None or given.settles] or answers
    if not all(agree(*pair, alike) for pair in combinations(rivals, 2)):
        return "disputed", None
    return "skipped" if rivals[-1].label is None else "labelled", rivals[-1]


def agree(first: Given, second: Given, alike: Alike) -> bool:
    return first.label == second.label or (None not in (first.label, second.label) and alike(first, second))


def is_reviewed(history: Sequence[Given]) -> bool:
    return any(given.settles for given in standing(history))


def amends_verdict(answer: Given, history: Sequence[Given], state: State) -> bool:
    """Whether a reader answers again after a review. The new answer is then a verdict too, so it is kept."""
    return state != "disputed" and is_reviewed(history) and any(a.who == answer.who for a in history)


def successor(answer: Given, history: Sequence[Given]) -> Given | None:
    """If a file repeats an earlier answer, give what stands in that one's place now, which may be itself."""
    found = None
    for given in history:
        is_same = given.label == answer.label and name_key(given.reader) == name_key(answer.reader)
        if is_same or (found and (given.settles or given.who == found.who)):
            found = given
    return found


def first_two(history: Sequence[Given]) -> list[Given]:
    """The current labels of the first two readers. A verdict is no independent reading."""
    current = {given.who: given for given in history if not given.settles}
    return [given for given in current.values() if given.label is not None][:2]


def agreement(pairs: Collection[tuple[str, str, bool]], with_kappa: bool) -> Agreement:
    """Each pair is two labels, and whether they agree. κ is Scott's, which does not ask who came first."""
    found = Agreement(samples=len(pairs), agreed=sum(agreed for *_, agreed in pairs))
    counts = Counter(label for *labels, _ in pairs for label in labels)
    if with_kappa and len(counts) > 1:
        chance = sum((count / counts.total()) ** 2 for count in counts.values())
        found.kappa = (found.agreed / found.samples - chance) / (1 - chance)
    return found
