from feal.benchmark.arguments import as_words, variations, written

__all__ = ["as_words", "variations", "written"]
