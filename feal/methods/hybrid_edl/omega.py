"""Post-hoc calibration (Section 4): predict from α·ω, with the ω that has the best validation UAR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from feal.maths.arrays import Array

GRID = 8
MAX_EXCHANGES = 5
JOINT_MOVES = 16
"""Up to this many promising moves are tried together in every number, and beyond it in doubling numbers."""
BLOCK_VALUES = 1 << 20
HALF_TRUST = 10
"""With this many validation labels of a class, half of its ln ω is kept."""


def ceilings(training_counts: Array, validation_counts: Array, min_labels: int = 1) -> Array:
    """ω_c lies between 1 and this: N_max/N_c, or 1 for a class that there is nothing to judge by."""
    judged = (training_counts > 0) & (validation_counts >= min_labels)
    return np.where(judged, training_counts.max() / np.maximum(training_counts, 1), 1.0)


def search(score: Callable[["Candidates"], Array], ceiling: Array, min_gain: float = 0) -> Array:
    """Algorithm 1 from line 10, as a greedy ascent from ω = 1 on a geometric grid.

    `score` rates a batch of candidates, at the cost of an exchange with every site. So each batch holds every
    change of one class, and also the changes that gained in the batch before, made together.
    """
    grid = ceiling[:, None] ** np.linspace(0, 1, GRID + 1)
    omega = np.ones(len(ceiling))
    promising: dict[int, float] = {}
    for _ in range(MAX_EXCHANGES):
        classes, steps = np.nonzero((ceiling[:, None] > 1) & (grid != omega[:, None]))
        if not len(classes):
            break
        moves = list(promising.items())
        together = [_moved(omega, moves[:count]) for count in _joint_counts(len(moves))]
        candidates = Candidates(np.array([omega, *together]), classes, grid[classes, steps])
        # Rounding keeps a tie a tie, whatever the order of the sums behind it.
        scores = np.round(score(candidates), 12)
        ranking = np.lexsort((np.round(candidates.log_sizes(), 12), -scores))
        gains = ranking[scores[ranking] > scores[0] + min_gain]
        if not len(gains):
            break
        omega, promising = candidates[gains[0]], {}
        for move in gains[gains > len(together)] - len(candidates.whole):
            promising.setdefault(classes[move], candidates.weights[move])
    return omega


def search_by_label(score: Callable[["Candidates"], Array], ends: Array, min_gain: float) -> Array:
    """In multi-label data no label's ω touches another's, so one batch tries each step of all of them."""
    grid = ends ** np.linspace(0, 1, GRID + 1)[:, None]
    scores = np.round(score(Candidates(grid, np.empty(0, int), np.empty(0))), 12).reshape(len(grid), -1)
    steps = np.where(scores.max(axis=0) > scores[0] + min_gain, scores.argmax(axis=0), 0)
    return np.asarray(grid[steps, np.arange(len(ends))])


def tempered(omega: Sequence[float], validation_counts: Array) -> Array:
    """Draw ω towards 1, the more so the fewer labels it rests on. The paper has no such step."""
    return np.asarray(np.power(omega, validation_counts / (validation_counts + HALF_TRUST)))


@dataclass(frozen=True)
class Candidates:
    """Values of ω: some in full, followed by changes of one class in the first of those.

    With a thousand classes there are eight thousand such changes, which are never written out.
    """

    whole: Array
    """(candidates, K)."""
    classes: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.whole) + len(self.classes)

    def __getitem__(self, index: int) -> Array:
        if (move := index - len(self.whole)) < 0:
            return np.asarray(self.whole[index])
        return _moved(self.whole[0], [(self.classes[move], self.weights[move])])

    def listed(self) -> Array:
        return np.array([self[index] for index in range(len(self))])

    def log_sizes(self) -> Array:
        """Σ ln ω of each."""
        whole = np.log(self.whole).sum(axis=1)
        return np.concatenate([whole, whole[0] + np.log(self.weights / self.whole[0, self.classes])])

    def hits(self, alpha: Array, labels: Array, worth: Array) -> Array:
        """For each candidate, the summed `worth` of the samples whose label is the argmax of α·ω."""
        whole = [worth @ ((alpha * omega).argmax(axis=1) == labels) for omega in self.whole]
        size = max(1, BLOCK_VALUES // max(len(self.classes), 1))
        blocks = (slice(start, start + size) for start in range(0, len(alpha), size))
        single = sum(
            (worth[b] @ self._right(alpha[b], labels[b]) for b in blocks), np.zeros(len(self.classes))
        )
        return np.concatenate([whole, single])

    def _right(self, alpha: Array, labels: Array) -> Array:
        """(samples, changes). A changed class has only the best of the other classes to beat."""
        rows, rest = np.arange(len(alpha))[:, None], alpha * self.whole[0]
        first = rest.argmax(axis=1)[:, None]
        highest, rest[rows, first] = rest[rows, first], -np.inf
        second = rest.argmax(axis=1)[:, None]
        was_first = first == self.classes
        rival, bar = np.where(was_first, second, first), np.where(was_first, rest[rows, second], highest)
        changed = alpha[:, self.classes] * self.weights
        wins = (changed > bar) | ((changed == bar) & (self.classes < rival))
        return np.asarray(np.where(wins, self.classes, rival) == labels[:, None])


def _joint_counts(moves: int) -> list[int]:
    counts = range(2, moves + 1)
    return [count for count in counts if count <= JOINT_MOVES or count == moves or count.bit_count() == 1]


def _moved(omega: Array, moves: list[tuple[int, float]]) -> Array:
    moved = omega.copy()
    for position, weight in moves:
        moved[position] = weight
    return moved
