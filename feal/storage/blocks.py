"""A site's record of the blocks in which it has released samples. `site/releases.py` has the rules."""

from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, Field

from feal.storage import records


class Block(BaseModel):
    """Samples that are in a reply all together, or not at all."""

    labels: dict[str, str]
    """Each sample's label as it was released, by the sample's id."""
    size: int
    """The number of samples that it began with. An erasure leaves fewer."""
    since: int
    until: int | None = None
    """It serves from the cycle `since` up to the one before this."""

    def is_whole_in(self, samples: Collection[str]) -> bool:
        return len(self.labels) == self.size and all(sample in samples for sample in self.labels)

    def serves(self, cycle: int) -> bool:
        return self.since <= cycle and (self.until is None or cycle < self.until)


class Blocks(BaseModel):
    """All the blocks that one kind of sample has had, in order."""

    cycle: int = 0
    """The last cycle whose samples have been considered."""
    blocks: list[Block] = Field(default_factory=list)


def erase(file: Path, samples: Collection[str]) -> None:
    record = records.read(Blocks, file)
    for block in record.blocks:
        block.labels = {sample: label for sample, label in block.labels.items() if sample not in samples}
    records.write(file, record)
