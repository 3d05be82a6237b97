from feal.models.network import Batch, Objective, Step

__all__ = ["Batch", "Objective", "Step"]
