from feal.methods.hybrid_edl.oversampling import ByRareLabel, balanced

__all__ = ["ByRareLabel", "balanced"]
