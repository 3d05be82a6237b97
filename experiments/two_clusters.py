"""Draw the predicted class and the differential entropy over the plane, for plain EDL and for Hybrid-EDL.

python experiments/two_clusters.py [OUT]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import feal

VARIANTS = {
    # Without ω no label is held out, so that setting goes back to its default.
    "Plain EDL": {"train.oversample": False, "calibration.enabled": False, "calibration.validation": 0.1},
    "Hybrid-EDL": {},
}
SIDE = 200


def draw(out: Path, settings: dict[str, object] | None = None) -> Path:
    axis = np.linspace(-10, 10, SIDE)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    figure = Figure(figsize=(8, 7), layout="constrained")
    for row, (title, variant) in zip(figure.subplots(2, 2), VARIANTS.items(), strict=True):
        experiment = feal.Experiment.load(Path(__file__).with_suffix(".toml"), variant | (settings or {}))
        model = feal.load(feal.run(experiment, out / title.replace(" ", "-").lower()).out)
        predictions = model.predict(plane)
        maps = {
            f"probability of {model.classes[1]}": (f"probability_{model.classes[1]}", "coolwarm"),
            "differential entropy": ("epistemic", "Greys"),
        }
        for panel, (name, (column, colours)) in zip(row, maps.items(), strict=True):
            values = predictions[column].to_numpy().reshape(SIDE, SIDE)
            figure.colorbar(panel.pcolormesh(axis, axis, values, cmap=colours))
            panel.set(title=f"{title}: {name}", aspect="equal")
    figure.savefig(out / "uncertainty.png", dpi=110)
    return out / "uncertainty.png"


if __name__ == "__main__":
    print(draw(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/two-clusters")))
