"""The same runs on a GPU and on the CPU."""

import os
from functools import partial

from bench import Bench, show, timed

from feal import data, engines
from feal.progress import silent
from feal.storage.folders import RunFolder

RESNET = {"model.backbone": "timm:resnet18", "model.pretrained": False, "data.image_size": 224}
RUNS = {
    "MLP on digits": {"data.source": "digits"},
    "small CNN at 64 pixels": {"query.cycles": 2},
    "ResNet-18 trained at 224 pixels": RESNET | {"query.cycles": 1, "query.budget": 64, "train.rounds": 5},
    "ResNet-18 frozen at 224 pixels": RESNET
    | {"query.cycles": 1, "model.frozen": True, "model.head": "analytic"},
}


def gpu(bench: Bench) -> None:
    """Runs on the images in --data, on a GPU against one CPU thread, after decoding and a warm-up."""
    for number, (name, settings) in enumerate(RUNS.items()):
        seconds, scores = {}, {}
        for turn, device in enumerate(["cuda", "cuda", "cpu"]):
            experiment = bench.experiment(settings | {"device": device})
            folder = RunFolder(bench.scratch / f"{number}-{turn}")
            os.environ["FEAL_CACHE"] = f"{folder.path}-cache"
            data.load(experiment.data)
            seconds[device], _ = timed(partial(engines.execute, experiment, folder.path, silent))
            scores[device] = [
                s.value for s in folder.cycles()[-1].scores if (s.site, s.metric) == ("", "uar")
            ][-1]
        sides = "; ".join(f"{device} {seconds[device]:.1f} s, UAR {scores[device]:.3f}" for device in seconds)
        show(name, f"{seconds['cpu'] / seconds['cuda']:.1f} times as fast ({sides})")
