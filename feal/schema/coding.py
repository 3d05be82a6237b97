"""Between a sample's label as people write it, and as a model learns it."""

from collections.abc import Iterable, Sequence

import numpy as np

from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema.forms import IGNORED, Form
from feal.schema.names import name_key

NONE = "none"
_NOTHING = (NONE, "no finding", "no findings")


class OneClass:
    """A target is a class's index."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self._index = {name_key(name): index for index, name in enumerate(classes)}

    def target(self, text: str, *others: str) -> Array:
        """`others` are further words that a mistyped one may have meant."""
        if (index := self._index.get(name_key(text))) is None:
            raise InputError(f"'{text}' is not a class. {did_you_mean(text, [*self.classes, *others])}")
        return np.array(index, np.int64)

    def targets(self, texts: Iterable[str]) -> Array:
        return np.array([self.target(text) for text in texts], np.int64)

    def text(self, target: Array) -> str:
        return self.classes[int(target)]


class LabelSet(OneClass):
    """A target holds 1, 0 or `IGNORED` for each label. In `a|c?`, a is present, c is not known, and the
    others are absent. `none` has them all absent."""

    def target(self, text: str, *others: str) -> Array:
        target = np.zeros(len(self.classes), np.uint8)
        for part in text.split("|"):
            if (key := name_key(part)) in self._index:
                target[self._index[key]] = 1
            elif key.endswith("?") and name_key(key[:-1]) in self._index:
                target[self._index[name_key(key[:-1])]] = IGNORED
            elif key and key not in _NOTHING:
                hint = did_you_mean(part.strip(), [*self.classes, NONE, *others])
                raise InputError(f"'{part.strip()}' is not a label. Put | between labels. {hint}")
        return target

    def targets(self, texts: Iterable[str]) -> Array:
        return np.array([self.target(text) for text in texts], np.uint8).reshape(-1, len(self.classes))

    def text(self, target: Array) -> str:
        marked = (
            self.classes[place] + "?" * int(target[place] == IGNORED) for place in np.flatnonzero(target)
        )
        return "|".join(marked) or NONE

    @staticmethod
    def named_in(text: str) -> list[str]:
        names = (part.strip().removesuffix("?") for part in text.split("|"))
        return [name for name in names if name_key(name) not in ("", *_NOTHING)]


def coding_for(form: Form) -> OneClass:
    return (LabelSet if form.task == "multilabel" else OneClass)(form.classes)
