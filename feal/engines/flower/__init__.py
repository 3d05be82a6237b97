"""The Flower engine: one ServerApp and one ClientApp, for simulations on Ray and for real centres."""

from feal.engines.flower.simulation import simulate

__all__ = ["simulate"]
