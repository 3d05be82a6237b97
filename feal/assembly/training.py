"""From an experiment's `[train]` and `[calibration]` tables to a way of fitting."""

import math
from collections.abc import Callable
from functools import partial

from feal.algorithms import analytic, omega
from feal.algorithms.algorithm import Algorithm
from feal.algorithms.gradient import objectives, orders
from feal.algorithms.gradient.aggregation import Aggregation
from feal.algorithms.gradient.choosing_views import ChoosingViews
from feal.algorithms.gradient.personalising import Personalising
from feal.algorithms.gradient.rounds import Gradient
from feal.algorithms.gradient.schedule import Schedule
from feal.algorithms.gradient.stopping import EarlyStopping
from feal.algorithms.gradient.trainer import Trainer
from feal.algorithms.ridge_sums import Design, RidgeSums
from feal.assembly.augmentation import augmentations
from feal.config import Experiment, plugins
from feal.config.sections import TrainConfig
from feal.models import Learner, backbones
from feal.models.objective import Objective
from feal.tasks import Task

RATE, FINE_TUNING_RATE = 3e-3, 5e-4
VOXELS_PER_STEP = 1 << 19


def algorithm_for(experiment: Experiment, learner: Learner) -> Algorithm:
    model, train, calibration = experiment.model, experiment.train, experiment.calibration
    sums = RidgeSums(Design(learner, levelled=train.oversample))

    def search(unseen: Callable[..., omega.Outputs], fewest: int = 1) -> omega.OmegaSearch | None:
        if not calibration.enabled:
            return None
        return omega.OmegaSearch(
            learner.task, unseen, max(calibration.min_labels, fewest), calibration.min_gain
        )

    if model.head == "analytic":
        kind = analytic.PersonalAnalytic if model.personalise else analytic.Analytic
        # Without a class's only label, the fit has never seen the class, and says nothing of its ω.
        return kind(sums, train.oversample, search(partial(analytic.leave_one_out, sums.design), fewest=2))
    stopping = None if train.stop_on == "none" else EarlyStopping(learner, train.stop_on, train.patience)
    trainer, schedule = trainer_for(experiment, learner), schedule_for(experiment)
    algorithm: Algorithm = Gradient(
        trainer=trainer,
        schedule=schedule,
        aggregation=Aggregation(train.aggregation, train.aggregation_options),
        participation=train.participation,
        balanced=train.oversample,
        stopping=stopping,
        omega=search(partial(omega.on_validation, learner)),
        validation_share=calibration.validation if calibration.enabled or stopping else 0.0,
    )
    if model.views == "auto" and sums.design.candidates > 1:
        algorithm = ChoosingViews(algorithm, sums)
    if model.personalise:
        algorithm = Personalising(
            algorithm, trainer, schedule, "norm" if model.personalise == "norm" else "head"
        )
    return algorithm


def schedule_for(experiment: Experiment) -> Schedule:
    train, model = experiment.train, experiment.model
    fine_tuning = backbones.is_published(model.backbone) and not model.frozen
    rate = train.learning_rate or (FINE_TUNING_RATE if fine_tuning else RATE)
    calibration = experiment.calibration
    finish = calibration.finish if calibration.enabled and train.stop_on == "none" else 0.0
    return Schedule(train.rounds, train.epochs, rate, train.schedule, train.restart, finish)


def trainer_for(experiment: Experiment, learner: Learner) -> Trainer:
    train = experiment.train
    criterion = objectives.focal if train.loss == "focal" else objectives.heads_own
    objective: Objective = objectives.kafal if train.loss == "kafal" else objectives.Supervised(criterion)
    if plugins.is_plugin(train.loss):
        objective = plugins.load(train.loss)
    if mu := Aggregation(train.aggregation, train.aggregation_options).proximal_weight:
        objective = objectives.Proximal(objective, mu)
    return Trainer(
        learner=learner,
        objective=objective,
        criterion=criterion,
        regulariser=train.regulariser,
        order=_order(experiment, learner.task),
        augmentations=augmentations(experiment, learner.task),
        noise=train.noise,
        batch_size=_batch_size(train, learner.task),
        weight_decay=train.weight_decay,
    )


def _batch_size(train: TrainConfig, task: Task) -> int:
    if task.schema.modality != "volume":
        return train.batch_size
    fitting = VOXELS_PER_STEP // math.prod(task.input_shape[1:])
    return train.volume_batch_size or min(max(fitting, 2), train.batch_size)


def _order(experiment: Experiment, task: Task) -> orders.Order:
    if experiment.model.baseline == "bagging":
        return orders.Bagged(experiment.seed)
    oversampled = orders.ByRareLabel if task.multilabel else orders.Oversampled
    return oversampled(experiment.train.epoch_cap) if experiment.train.oversample else orders.shuffled
