"""Some settings cannot hold together."""

from feal.config.calibration import CalibrationConfig
from feal.config.model import ModelConfig
from feal.config.plugins import is_plugin
from feal.config.query import BY_SITE, QueryConfig
from feal.config.train import TrainConfig


def conflicts(
    model: ModelConfig, train: TrainConfig, query: QueryConfig, calibration: CalibrationConfig
) -> list[str]:
    """A sentence for each pair of settings that cannot hold together."""
    holding = {
        f'model.baseline = "{model.baseline}" needs model.head = "softmax".': (
            model.baseline != "none" and model.evidential
        ),
        'model.baseline = "mc-dropout" needs model.dropout above 0.': (
            model.baseline == "mc-dropout" and not model.dropout
        ),
        'train.loss = "focal" needs model.head = "softmax".': train.loss == "focal" and model.evidential,
        "train.stop_on needs calibration.validation above 0.": (
            train.stop_on != "none" and not calibration.validation
        ),
        'model.head = "analytic" has no rounds, so train.stop_on does not apply.': (
            model.head == "analytic" and train.stop_on != "none"
        ),
        "model.views averages frozen features. Set model.frozen = true.": (
            model.views != "none" and not model.frozen
        ),
        'model.personalise = "norm" needs a backbone that is trained. Set it to true.': (
            model.personalise == "norm" and model.head == "analytic"
        ),
        "model.personalise does not apply to a model.baseline.": (
            bool(model.personalise) and model.baseline != "none"
        ),
        'model.head = "analytic" trains no backbone. Set model.frozen = true.': (
            model.head == "analytic" and not model.frozen and model.backbone != "auto"
        ),
        'model.head = "analytic" is not trained by a loss, so it takes no plug-in as train.loss.': (
            model.head == "analytic" and is_plugin(train.loss)
        ),
        "query.noise is for simulated labels, and query.oracle is human.": (
            query.noise > 0 and query.oracle == "human"
        ),
        'train.sharing = "central" is for simulations, and query.oracle is human.': (
            train.sharing == "central" and query.oracle == "human"
        ),
        'query.audit draws test samples by site, so it does not go with train.sharing = "central".': (
            train.sharing == "central" and query.audit > 0
        ),
        'train.aggregation = "scaffold" needs train.optimiser = "sgd".': (
            train.aggregation == "scaffold" and train.optimiser != "sgd"
        ),
        'train.sharing = "central" merges the sites, so it takes one budget, and no table by site.': (
            train.sharing == "central" and any(isinstance(getattr(query, key), dict) for key in BY_SITE)
        ),
        'model.views = "hits" is for a trained head. Under the analytic head, set it to "auto".': (
            model.views == "hits" and model.head == "analytic"
        ),
        "query.floor is above query.cap.": query.cap is not None and query.floor > query.cap,
    }
    return [message for message, holds in holding.items() if holds]
