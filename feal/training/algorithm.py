from feal.methods.algorithm import Algorithm, Fitted, Previous

__all__ = ["Algorithm", "Fitted", "Previous"]
