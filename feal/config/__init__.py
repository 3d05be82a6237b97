"""The validated experiment."""

from feal.config.data import DataConfig
from feal.config.experiment import CalibrationConfig, Experiment, ModelConfig, QueryConfig, TrainConfig

__all__ = ["CalibrationConfig", "DataConfig", "Experiment", "ModelConfig", "QueryConfig", "TrainConfig"]
