from feal import progress
from feal.progress import Event, Lines, Pace


def test_the_time_left_leaves_out_the_start_up(monkeypatch):
    now, lines = 0, []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    show = Lines(lines.append)
    for now, done in (0, 0), (60, 1), (62, 2), (64, 3), (72, 7):  # noqa: B007
        show(Event(text="Training", done=done, total=10))
    show(Event(text="A note"))
    assert lines == ["Training: 20% done, about 16 s left", "Training: 70% done, about 6 s left", "A note"]


def test_work_that_begins_again_is_timed_anew(monkeypatch):
    clock, pace = iter([0, 1, 2, 100, 110, 120]), Pace()
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    left = [pace.left(Event(text="", done=done, total=10)) for done in (0, 1, 2, 0, 1, 2)]
    assert left == [None, None, 8, None, None, 80]
