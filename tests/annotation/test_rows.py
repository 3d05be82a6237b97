"""In a table without ids, a row number never comes to mean another sample."""

import re

import pytest
from faults import study

import feal
from feal.annotation.labelling import Labelling
from feal.site import erasure


class Table:
    """A study that waits for its first labels. Its first row has been erased, and removed from the table."""

    def __init__(self, folder):
        self.first = [{k: row[k] for k in row if k.startswith("x") or k == "site"} for row in study.rows("a")]
        self.rows, self.file, self.out = self.first, folder / "data.csv", folder / "run"
        self.site, self.queue = self.out / "sites/a", self.out / "sites/a/queue/cycle-1.csv"
        self.run()
        erasure.erase(self.out, "1", None)
        self.rows = self.first[1:]

    def run(self):
        settings = {"query.oracle": "human", "data.classes": study.CLASSES}
        with pytest.raises(feal.FealError, match="waiting for labels") as stop:
            study.run(study.experiment(study.write(self.file, self.rows), settings), self.out)
        return str(stop.value)


def test_an_open_queue_and_the_page_follow_the_rows_and_keep_what_was_typed(tmp_path):
    table = Table(tmp_path)
    typed = [row | {"note": "zwölf\nlines"} for row in study.read(table.queue)]
    study.write(table.queue, typed, delimiter=";")
    for rows in table.rows, table.rows[::-1]:
        table.rows = rows
        table.run()
        with table.queue.open(newline="", encoding="utf-8") as file:
            now = list(study.csv.DictReader(file, delimiter=";"))
        assert [row | {"row": ""} for row in now] == [row | {"row": ""} for row in typed]
        assert [table.rows[int(row["row"]) - 1] for row in now] == [
            table.first[int(r["id"]) - 1] for r in now
        ]
        shown = {p.id: p.row or p.id for p in map(Labelling(table.site).preview, (r["ticket"] for r in now))}
        assert shown == {row["id"]: row["row"] for row in now}


def test_a_bare_number_that_has_moved_is_refused_with_the_ticket_to_write(tmp_path):
    table = Table(tmp_path)
    row = min(
        {*range(2, 20)} - {int(own["id"]) - shift for own in study.read(table.queue) for shift in (0, 1)}
    )
    study.write(mine := table.queue.with_name("mine.csv"), [{"id": row, "label": "naevus"}])
    ticket = re.search(r"(\w+) for the sample now in that row", table.run())[1]
    study.write(mine, [{"ticket": ticket, "label": "naevus"}])
    table.run()
    assert [(int(r["id"]), int(r["row"])) for r in study.read(table.site / "labels.csv")] == [(row + 1, row)]


def test_erasing_goes_by_the_id_unless_a_row_is_asked_for(tmp_path):
    table, said = Table(tmp_path), []
    table.run()
    for name, kind in ("1", None), ("5", None), ("9", "row"), ("9", "row"):
        erasure.erase(table.out, name, None, kind, said.append)
    assert {str(n) for n in range(1, 34)} - set(feal.data.Roster.read(table.site).ids) == {"1", "5", "10"}
    assert said[1] == "Erasing the sample '5' (now row 4)."
