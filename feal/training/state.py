from feal.methods.algorithm import State

__all__ = ["State"]
