"""The server's side of a run. It holds no data and sees only the sites' replies."""

from feal.coordinator.cycles import coordinate

__all__ = ["coordinate"]
