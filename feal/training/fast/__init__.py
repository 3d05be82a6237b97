"""A faster back end under FEAL's classification loss, which is defined in `feal.methods.feal.loss`.

For a small network on a CPU, autograd's many small operations cost more than the arithmetic does.

    closed_form.py    the loss and its gradient by the logits, in NumPy
    dense.py          a whole update of an MLP by that gradient, with no graph at all

Both serve only the head that `evidential_head` makes, so `ENABLED` switches both.
"""

from feal.methods.feal.head import EvidentialHead
from feal.training.fast.closed_form import SLOPES, ClosedFormHead

ENABLED = True


def evidential_head(features: int, classes: int, evidence: str, prior: float = 1.0) -> EvidentialHead:
    kind = ClosedFormHead if ENABLED and evidence in SLOPES and prior == 1 else EvidentialHead
    return kind(features, classes, evidence, prior)
