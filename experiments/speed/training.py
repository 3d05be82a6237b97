"""A whole run against a plain PyTorch script, and where the run's time goes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from unittest.mock import patch

import plain
import torch
from bench import Bench, require_same, show, timed

from feal import InputError, engines
from feal.annotation.ledger import Ledger
from feal.models import Network
from feal.progress import silent
from feal.site import simulated_sites
from feal.storage.folders import RunFolder
from feal.training.optimisers import Adam

IN_THE_MODEL = {
    "forward": (Network, "forward"),
    "forward without gradients": (Network, "predict"),
    "backward": (torch.Tensor, "backward"),
}


@dataclass
class Clock:
    optimiser: type
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, (owner, method) in (IN_THE_MODEL | {"optimiser": (self.optimiser, "step")}).items():
                stack.enter_context(patch.object(owner, method, self._timing(name, getattr(owner, method))))
            yield

    def _timing(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def timing(*arguments: Any, **keywords: Any) -> Any:
            seconds, result = timed(lambda: function(*arguments, **keywords))
            self.seconds[name] += seconds
            self.calls[name] += 1
            return result

        return timing


def run(bench: Bench) -> None:
    """The small CNN from an empty cache, against a plain PyTorch loop. Neither imports nor report count."""
    cycles, rounds, budget = bench.size((5, 40, 20), (2, 1, 5))
    experiment = bench.experiment(
        {"model.backbone": "cnn", "query.cycles": cycles, "train.rounds": rounds, "query.budget": budget}
        | {"train.augment": ["flip", "warp", "colour"]}
    )
    _warm_up()
    folder, ours, theirs = RunFolder(bench.scratch / "run"), Clock(Adam), Clock(torch.optim.Adam)
    with ours.running():
        fast, _ = timed(lambda: engines.execute(experiment, folder.path, silent))
    centres = [
        plain.Centre(site.data, Ledger(site.folder / "ledger.sqlite").entries(experiment.query.cycles))
        for site in simulated_sites(experiment, folder.path).values()
    ]
    if None in centres[0].data.pool.paths:
        raise InputError("The baseline decodes image files. Give a manifest or folders of them as --data.")
    with theirs.running():
        slow, uar = timed(lambda: plain.run(experiment, folder.run().agreed, centres))

    require_same("number of steps", ours.calls["optimiser"], theirs.calls["optimiser"])
    our_uar = next(score.value for score in folder.cycles()[-1].scores if score.metric == "uar")
    show("baseline", f"{slow:.1f} s, {theirs.calls['optimiser']} steps, UAR {uar:.3f}")
    show("feal", f"{fast:.1f} s, {ours.calls['optimiser']} steps, UAR {our_uar:.3f}")
    show("times as fast", f"{slow / fast:.2f}")
    show("share of feal's time in the model", f"{sum(ours.seconds.values()) / fast:.0%}")
    for name, seconds in ours.seconds.items():
        show(f"  {name}", f"{seconds / fast:.0%}")


def _warm_up() -> None:
    """Pay for the imports that would otherwise fall to whichever side goes first."""
    from feal import query
    from feal.engines import checks  # noqa: F401

    query.resolve("feal")
    layer = torch.nn.Conv2d(1, 1, 1)
    layer(torch.zeros(1, 1, 1, 1)).sum().backward()
    torch.optim.Adam(layer.parameters()).step()
