"""A frozen backbone under which a site's time runs out at the second batch of each request."""

import signal
import threading

from torch import nn

from feal.data.embedding import BATCH

SETTINGS = {"model.backbone": f"{__file__}:make", "model.frozen": True, "model.head": "analytic"}
SETTINGS |= {"model.views": "auto", "faults.retries": 0}
deadlines = []


class Overdue(nn.Module):
    def forward(self, images):
        expire = signal.getsignal(signal.SIGALRM)
        is_timed = getattr(expire, "__module__", "").endswith("deadline")
        if is_timed and len(images) == BATCH and threading.current_thread() is threading.main_thread():
            if expire in deadlines:
                signal.raise_signal(signal.SIGALRM)
            deadlines.append(expire)
        return images[:, :, 2:6, 2:6].flatten(1)


def make(shape):
    return Overdue()
