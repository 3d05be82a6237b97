"""Per-sample pictures for the report. They are written in the site's folder and are never sent."""

import numpy as np

from feal.data import Samples
from feal.data.media import native
from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.models import Network
from feal.site.models import SiteModels
from feal.site.workspace import Workspace
from feal.storage import store

THUMBNAILS, OUTLINES = 12, 3


def save_query(site: Workspace, cycle: int, models: SiteModels, pool: Samples, chosen: Array) -> None:
    """Save the global model's view of the first samples chosen, and of a random part of the rest."""
    per_pixel, rng = site.method.runner.target.per_pixel, site.rng(cycle, "views")
    limit = site.method.runner.target.shown
    rest = rng.permutation(np.delete(np.arange(len(pool)), chosen))[:limit]
    chosen = chosen[:limit]
    shown = pool.subset(np.concatenate([chosen, rest]))
    parts = [
        {
            "aleatoric": dirichlet.aleatoric(alpha).reshape(len(alpha), -1).mean(axis=1),
            "epistemic": dirichlet.epistemic(alpha).reshape(len(alpha), -1).mean(axis=1),
            **({} if per_pixel else {"alpha": alpha}),
        }
        for alpha, _ in models.outputs_on(shown)
    ]
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays["chosen"] = np.arange(len(shown)) < len(chosen)
    if (thumbnails := pool.thumbnails(chosen[:THUMBNAILS])) is not None:
        arrays["thumbnails"] = thumbnails
    header = {"ids": shown.ids[: len(chosen)], "others": shown.ids[len(chosen) :]}
    store.write_arrays(site.files.query_view(cycle), arrays, header)


def save_outlines(site: Workspace, network: Network, omega: list[float] | None) -> None:
    """Save masks and uncertainty maps of a few test images, evenly spaced among those that show something."""
    runner, data = site.method.runner, site.data
    if not runner.target.per_pixel or not len(data.test):
        return
    candidates = np.unique(np.linspace(0, len(data.test) - 1, 64).astype(int))
    shows = np.array([data.test_truth.targets(row, runner.schema).any() for row in candidates[:, None]])
    candidates = candidates[shows] if shows.any() else candidates
    rows = candidates[np.unique(np.linspace(0, len(candidates) - 1, OUTLINES).astype(int))]
    samples = data.test.subset(rows)
    truths = data.test_truth.targets(rows, runner.schema)
    inputs = data.test.batch(rows, runner.schema).numpy()
    alphas = (alpha for _, batch, _ in runner.outputs(network, samples) for alpha in batch)
    images, truths, alpha = map(np.stack, zip(*map(_plane, inputs, truths, alphas), strict=True))
    alpha = runner.calibrated(alpha, omega)
    arrays = {
        "images": np.rint(255 * images.transpose(0, 2, 3, 1)).astype(np.uint8),
        "truth": truths,
        "predicted": runner.target.decide(alpha).astype(np.uint8),
        "aleatoric": dirichlet.aleatoric(alpha).astype(np.float32),
        "epistemic": dirichlet.epistemic(alpha).astype(np.float32),
    }
    if not runner.evidential:
        del arrays["epistemic"]
        arrays["aleatoric"] = dirichlet.entropy(alpha).astype(np.float32)
    store.write_arrays(site.files.outlines_view, arrays, {"ids": samples.ids})


def _plane(image: Array, truth: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Reduce a volume to one slice."""
    if truth.ndim == 2:
        return image, truth, alpha
    index = native.shown_slice(len(truth), truth)
    return image[:, index], truth[index], alpha[:, index].copy()
