"""The ClientApp is one site. It holds a share of the digits, and its labelled rows in `context.state`."""

from functools import cache

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import feal
import feal.nn
from digits_app.model import CLASSES, Network

app = ClientApp()


@cache
def _parts(site: int, sites: int) -> dict[str, tuple[Tensor, Tensor]]:
    pixels, labels = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(labels))[site::sites]
    parts = np.split(rows, [len(rows) // 20, len(rows) // 4])
    return {
        name: (torch.tensor(pixels[part] / 16, dtype=torch.float32), torch.tensor(labels[part]))
        for name, part in zip(("validation", "test", "pool"), parts, strict=True)
    }


def samples(context: Context, part: str) -> tuple[Tensor, Tensor]:
    """Replace this to use your own data."""
    return _parts(int(context.node_config["partition-id"]), int(context.node_config["num-partitions"]))[part]


def labelled(context: Context) -> list[int]:
    return list(context.state["labelled"]["rows"]) if "labelled" in context.state else []


def counted(labels: Tensor) -> list[int]:
    return torch.bincount(labels, minlength=CLASSES).tolist()


@app.query("acquire")
def acquire(message: Message, context: Context) -> Message:
    """Choose at random until there is a local model, and from then on as FEAL does."""
    pixels, labels = samples(context, "pool")
    budget, rows = int(context.run_config["budget"]), labelled(context)
    rest = np.setdiff1d(np.arange(len(labels)), rows)
    if "local" in context.state:
        global_model, local_model = Network(message.content["arrays"]), Network(context.state["local"])
        features = local_model.body(pixels[rest]).detach()
        pool = feal.Pool.from_arrays(
            global_model.alpha(pixels[rest]), local_model.alpha(pixels[rest]), features
        )
        chosen = rest[feal.select("feal", pool, budget)]
    else:
        chosen = np.random.default_rng(0).permutation(rest)[:budget]
    rows += chosen.tolist()
    context.state["labelled"] = ConfigRecord({"rows": rows})
    counts = {"training": counted(labels[rows]), "validation": counted(samples(context, "validation")[1])}
    return Message(RecordDict({"counts": MetricRecord(counts)}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    network, round = Network(message.content["arrays"]), int(message.content["config"]["server-round"]) - 1
    pixels, labels = (values[labelled(context)] for values in samples(context, "pool"))
    batches = DataLoader(TensorDataset(pixels, labels), 16, sampler=feal.nn.Oversampler(labels, seed=round))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(int(context.run_config["epochs"])):
        for x, y in batches:
            optimiser.zero_grad()
            feal.nn.evidential_loss(network(x), y, round=round).backward()
            optimiser.step()
    context.state["local"] = weights = ArrayRecord(network.state_dict())
    content = {"arrays": weights, "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(content), reply_to=message)


@app.evaluate("hits")
def hits(message: Message, context: Context) -> Message:
    """For each candidate ω, how many samples of each class it gets right. No per-sample value is sent."""
    pixels, labels = samples(context, str(message.content["config"]["part"]))
    alpha = Network(message.content["arrays"]).alpha(pixels)
    (candidates,) = message.content["omega"].to_numpy_ndarrays()
    counts = {
        "hits": feal.nn.omega_counts(alpha, labels, candidates).ravel().tolist(),
        "sizes": counted(labels),
        "aleatoric": float(feal.nn.aleatoric(alpha).sum()),
    }
    return Message(RecordDict({"counts": MetricRecord(counts)}), reply_to=message)
