"""In each of the ServerApp's cycles the sites acquire labels, FedAvg trains, and ω is searched for."""

import time
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

import feal.nn
from digits_app.model import CLASSES, Network

app = ServerApp()


def summed(grid: Grid, kind: str, **content: Any) -> dict[str, NDArray[Any]]:
    """Ask every site, and add up the counts in their replies."""
    requests = [Message(RecordDict(content), node, kind) for node in grid.get_node_ids()]
    replies = list(grid.send_and_receive(requests))
    if failed := [reply.error.reason for reply in replies if reply.has_error()]:
        raise RuntimeError(f"A site failed: {failed[0]}")
    counts = [reply.content["counts"] for reply in replies]
    return {name: np.sum([site[name] for site in counts], axis=0) for name in counts[0]}


def scored(grid: Grid, weights: ArrayRecord, part: str, candidates: NDArray[Any]) -> dict[str, NDArray[Any]]:
    config = ConfigRecord({"part": part})
    return summed(grid, "evaluate.hits", arrays=weights, omega=ArrayRecord([candidates]), config=config)


def validation_hits(grid: Grid, weights: ArrayRecord, candidates: NDArray[Any]) -> NDArray[Any]:
    return scored(grid, weights, "validation", candidates)["hits"].reshape(-1, CLASSES)


@app.main()
def main(grid: Grid, context: Context) -> None:
    while len(list(grid.get_node_ids())) < 2:
        time.sleep(1)
    torch.manual_seed(0)
    weights = ArrayRecord(Network().state_dict())
    for cycle in range(1, int(context.run_config["cycles"]) + 1):
        labels = summed(grid, "query.acquire", arrays=weights)
        weights = FedAvg(fraction_evaluate=0).start(grid, weights, int(context.run_config["rounds"])).arrays
        counts = partial(validation_hits, grid, weights)
        omega = feal.nn.search_omega(counts, labels["training"], labels["validation"])
        test = scored(grid, weights, "test", omega[None])
        uar, doubt = np.mean(test["hits"] / test["sizes"]), test["aleatoric"] / test["sizes"].sum()
        print(f"Cycle {cycle}: {labels['training'].sum()} labels, UAR {uar:.3f}, aleatoric {doubt:.3f}")
