"""An experiment is read from a file, a preset or keyword arguments, and validated."""

from feal.config.calibration import CalibrationConfig
from feal.config.data import DataConfig
from feal.config.experiment import Experiment
from feal.config.model import ModelConfig
from feal.config.query import QueryConfig
from feal.config.train import TrainConfig

__all__ = ["CalibrationConfig", "DataConfig", "Experiment", "ModelConfig", "QueryConfig", "TrainConfig"]
