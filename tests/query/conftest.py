import numpy as np
import pytest

from feal.query import Pool


@pytest.fixture
def arrays():
    """A clustered, imbalanced site with no label of class 3. The models differ in every output."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 8))
    models = ("global", "local", "local-only", "student")

    def alpha(count):
        return 1 + np.exp(1.5 * rng.normal(size=(count, 4)))

    def features(count):
        shared = centres[rng.integers(6, size=count)]
        return {m: (shared + 0.4 * rng.normal(size=(count, 8))).astype(np.float32) for m in models}

    return {
        "global_alpha": alpha(300),
        "local_alpha": alpha(300),
        "local_only_alpha": alpha(300),
        "previous_alpha": alpha(300),
        "features": features(300),
        "labelled_features": features(20),
        "labelled_alpha": {model: alpha(20) for model in models},
        "labels": np.array([0] * 12 + [1] * 5 + [2] * 3),
        "gradient_norms": {model: rng.random(300) for model in models},
        "head_weight": rng.normal(size=(4, 8)),
        "head_bias": rng.normal(size=4),
    }


@pytest.fixture
def pool(arrays):
    return Pool.from_arrays(**arrays)
