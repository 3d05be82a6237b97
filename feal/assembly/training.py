"""An experiment's `[train]` and `[calibration]` tables are turned into a way of fitting here."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from feal.assembly.losses import loss_for
from feal.assembly.networks import backbone_name
from feal.config import Experiment, ModelConfig
from feal.config.train import TrainConfig
from feal.errors import InputError
from feal.methods.algorithm import Algorithm
from feal.methods.analytic import fitting
from feal.methods.analytic.hits import ChoosingViewsByHits
from feal.methods.analytic.self_training import SelfTraining
from feal.methods.analytic.sums import Design, RidgeSums
from feal.methods.analytic.views import ChoosingViews
from feal.methods.hybrid_edl import omega_search, oversampling, rivals
from feal.methods.hybrid_edl.omega_search import OmegaSearch, Outputs
from feal.models import ModelRunner, backbones
from feal.targets import Target
from feal.training import objectives, optimisers
from feal.training.aggregation import Aggregation
from feal.training.examples import Order, shuffled
from feal.training.personalising import Personalising
from feal.training.rounds import FederatedTraining
from feal.training.schedule import Schedule
from feal.training.self_training import SelfTrainingHeads
from feal.training.stopping import EarlyStopping
from feal.training.trainer import Trainer

RATE, FINE_TUNING_RATE, SGD_RATE = 3e-3, 5e-4, 1e-2
ONE_PIXEL_RATE = 0.08
"""Adam moves every weight by about the rate, so a layer with few inputs needs a higher one."""
VOXELS_PER_STEP = 1 << 19


def algorithm_for(experiment: Experiment, runner: ModelRunner) -> Algorithm:
    model, train, calibration = experiment.model, experiment.train, experiment.calibration
    sums = RidgeSums(Design(runner, levelled=train.oversample, by_patient=model.ridge == "patients"))

    def search(unseen: Callable[..., Outputs], fewest: int = 1) -> OmegaSearch | None:
        kind, fewest = omega_search.search_for(runner.target), max(calibration.min_labels, fewest)
        return kind(runner.target, unseen, fewest, calibration.min_gain) if calibration.enabled else None

    if model.head == "analytic":
        kind = fitting.PersonalAnalyticFit if model.personalise else fitting.AnalyticFit
        # Without a class's only label, the fit has never seen the class, and says nothing of its ω.
        omega = search(partial(fitting.leave_one_out, sums.design), fewest=2)
        pool = (
            SelfTraining(sums, model.self_training, bool(model.personalise)) if model.self_training else None
        )
        return kind(sums, train.oversample, omega, pool)
    stopping = None if train.stop_on == "none" else EarlyStopping(runner, train.stop_on, train.patience)
    trainer, schedule = trainer_for(experiment, runner), schedule_for(experiment, runner.target)
    algorithm: Algorithm = FederatedTraining(
        trainer=trainer,
        keep_optimiser=train.keep_optimiser,
        schedule=schedule,
        aggregation=Aggregation(train.aggregation, train.aggregation_options),
        participation=train.participation,
        balanced=train.oversample,
        stopping=stopping,
        omega=search(partial(omega_search.on_validation, runner)),
        validation_share=calibration.validation if calibration.enabled or stopping else 0.0,
    )
    if model.views == "auto" and sums.design.candidates > 1:
        algorithm = ChoosingViews(algorithm, sums)
    if model.views == "hits" and sums.design.candidates > 1:
        algorithm = ChoosingViewsByHits(algorithm, sums.design)
    if model.personalise:
        algorithm = Personalising(
            algorithm, trainer, schedule, "norm" if model.personalise == "norm" else "head"
        )
    if model.self_training and runner.target.one_class and not without_self_training(model):
        algorithm = SelfTrainingHeads(algorithm, trainer, schedule, always=model.self_training is True)
    return algorithm


def without_self_training(model: ModelConfig) -> str | None:
    """Say why this model cannot learn from the pool, if that is so."""
    if model.head == "analytic":
        return None
    if model.head not in ("edl", "softmax") or model.baseline != "none":
        return "only the analytic head, and an edl or softmax head without a baseline, have it"
    if not (model.frozen and model.personalise):
        return "a trained head has it only with both model.frozen and model.personalise"
    return None


def schedule_for(experiment: Experiment, target: Target) -> Schedule:
    train, calibration = experiment.train, experiment.calibration
    rate = train.learning_rate or _usual_rate(experiment, target)
    finish = calibration.finish if calibration.enabled and train.stop_on == "none" else 0.0
    return Schedule(train.rounds, train.epochs, rate, train.schedule, train.restart, finish, train.milestones)


def _usual_rate(experiment: Experiment, target: Target) -> float:
    if experiment.train.optimiser == "sgd":
        return SGD_RATE
    if backbones.is_published(experiment.model.backbone) and not experiment.model.frozen:
        return FINE_TUNING_RATE
    if _small_images_under_mlp(experiment, target):
        return ONE_PIXEL_RATE / math.sqrt(math.prod(target.input_shape))
    return RATE


def _small_images_under_mlp(experiment: Experiment, target: Target) -> bool:
    """The MLP knows nothing of images, and learns a few by heart unless they come with noise."""
    is_mlp = backbone_name(experiment.model, target) == target.backbone == "mlp"
    return is_mlp and target.schema.geometry.has_pixels


def trainer_for(experiment: Experiment, runner: ModelRunner) -> Trainer:
    train = experiment.train
    objective, criterion, loss_options = loss_for(experiment)
    if mu := Aggregation(train.aggregation, train.aggregation_options).proximal_weight:
        objective = objectives.Proximal(objective, mu)
    return Trainer(
        runner=runner,
        objective=objective,
        criterion=criterion,
        regulariser=train.regulariser,
        loss_options=loss_options,
        order=_order(experiment, runner.target),
        augmentations=augmentations(experiment, runner.target),
        noise=train.noise,
        batch_size=_batch_size(train, runner.target),
        optimiser=optimisers.factory(train.optimiser, train.optimiser_options),
        weight_decay=train.weight_decay,
    )


def _batch_size(train: TrainConfig, target: Target) -> int:
    if not target.schema.geometry.is_large:
        return train.batch_size
    fitting = VOXELS_PER_STEP // math.prod(target.input_shape[1:])
    return train.volume_batch_size or min(max(fitting, 2), train.batch_size)


def _order(experiment: Experiment, target: Target) -> Order:
    if experiment.model.baseline == "bagging":
        return rivals.Bagged(experiment.seed)
    oversampled = oversampling.ByRareLabel if target.multilabel else oversampling.Oversampled
    return oversampled(experiment.train.epoch_cap) if experiment.train.oversample else shuffled


def augmentations(experiment: Experiment, target: Target) -> Sequence[str]:
    chosen, geometry = experiment.train.augment, target.schema.geometry
    if isinstance(chosen, list):
        _require_suited(chosen, target)
        return chosen
    if chosen == "auto" and _small_images_under_mlp(experiment, target):
        return ("grain",)
    if not chosen or without_usual(experiment, target):
        return ()
    if chosen == "auto":
        # A tilt, a size, a shade, the noise or the order in time may each be the class. A mask moves along.
        return ("warp",) if target.per_pixel else ()
    return ("flip",) * (chosen == "flips" and geometry.is_colour) + geometry.usual_augmentations


def without_usual(experiment: Experiment, target: Target) -> str | None:
    """Say why only a list of kinds can augment this data, if that is so."""
    if target.schema.encoded:
        return "a frozen backbone's features are computed once"
    if not target.schema.geometry.usual_augmentations:
        return "a table has no usual augmentation"
    if target.schema.geometry.has_pixels and backbone_name(experiment.model, target) == "mlp":
        return "images have no usual augmentation under the mlp backbone"
    return None


def _require_suited(kinds: Sequence[str], target: Target) -> None:
    suited, samples = target.schema.geometry.augmentations, target.schema.sample_geometry
    for kind in (kind for kind in kinds if kind not in suited):
        cause = (
            f"frozen features, which are computed once from the {samples.plural}. Set model.frozen = false"
            if kind in samples.augmentations
            else f"{samples.modality} data. Choose from {', '.join(suited)}"
        )
        raise InputError(f"train.augment '{kind}' does not apply to {cause}.")
