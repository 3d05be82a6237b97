from feal import progress
from feal.progress import Event, Lines


def test_the_time_left_leaves_out_the_start_up(monkeypatch):
    clock, lines = iter([0, 0, 60, 62, 72]), []
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    show = Lines(lines.append)
    for done in (0, 1, 2, 7):
        show(Event(text="Training", done=done, total=10))
    show(Event(text="A note"))
    assert lines == ["Training: 20% done, about 16 s left", "Training: 70% done, about 6 s left", "A note"]
