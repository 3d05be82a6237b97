from feal.annotation.queue import MASKS, answer_files

__all__ = ["MASKS", "answer_files"]
