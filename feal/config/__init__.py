"""An experiment is read from a file, a preset or keyword arguments, and validated."""

from feal.config.data import DataConfig
from feal.config.experiment import Experiment
from feal.config.sections import CalibrationConfig, ModelConfig, QueryConfig, TrainConfig

__all__ = ["CalibrationConfig", "DataConfig", "Experiment", "ModelConfig", "QueryConfig", "TrainConfig"]
