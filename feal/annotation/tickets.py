from feal.annotation.matching import Erased

__all__ = ["Erased"]
