from feal.annotation.answers import Agreement, disputed

__all__ = ["Agreement", "disputed"]
