"""Random declarations, each with a random history. After every step, `audit.changes` must explain what readers see.

Nothing here predicts the tables. The rows before and after a step are compared, in plain Python, with its record.
"""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from pathlib import Path
from random import Random

import pytest

from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import UsageError
from pipeline.model.facts.places import RowName
from pipeline.report.feedback import feedback_on
from pipeline_tests.kit import AS_OF, Bench, write_files
from pipeline_tests.workbooks import feedback_for, mend, rows_in

pytestmark = pytest.mark.usefixtures("tables_only")

SOURCE = """
    kg = Number("kg", parse="try_cast(raw.kg AS DOUBLE) / 10") if {parsed} else Number("kg")
    visits = Table(
        "visits", key={key}, merge_by={merge_by}, version={version!r}, sender={sender!r}, deleted="op = 'D'",
        files=["*"], period={period!r},
        columns=[Code("id"), Text("ward"), Text("clinic"), Integer("v"), Text("op", publish=False), kg,
                 Text("note", optional=True), Text("month", sql="if(ward = 'A', '202603', '202604')")],
        rules=[Exclude("struck", "op = 'X'"), Warn("heavy", "kg > 5000", column="kg")],
    )
    source = Source("own", tables=[visits], hold_above=0.6)
"""
COLUMNS = ["id", "ward", "clinic", "v", "op", "kg", "note"]
STEPS = 6
REASONS = {
    "left": {"deleted", "absent", "quarantined", "excluded", "replaced", "judged_again", "decision", "undo"},
    "changed": {"updated", "judged_again", "decision", "undo"},
    "entered": {None},
}


@dataclass(frozen=True)
class Row:
    place: tuple
    """Its batch, file and number."""
    id: str
    values: tuple


@dataclass(frozen=True)
class Line:
    change: str
    place: tuple
    count: int
    key: str
    reason: str


class History:
    def __init__(self, bench, chance, by_period):
        self.bench, self.chance, self.serial = bench, chance, count(1)
        self.key, self.merge_by = chance.choice(
            [(["id"], []), (["id"], []), (["id"], ["ward"]), ([], ["ward"]), ([], [])]
        )
        declared = {
            "version": chance.choice([None, None, "v"]),
            "sender": chance.choice(["clinic", "_file", "upper(clinic)"]),
            "parsed": chance.random() < 0.5,
            "period": "month" if by_period else None,
        }
        self.source = bench.declare(SOURCE.format(key=self.key, merge_by=self.merge_by, **declared))
        self.modes = ["snapshot", "append", *(["merge"] * 3 if self.key or self.merge_by else [])]
        self.modes += ["periods"] * 9 * by_period
        bench.settings("threads = 1")
        self.sent, self.states, self.workbooks, self.decisions = {}, {}, [], []
        self.rows, self.quarantined, self.revision, self.done = [], [], 0, Counter()

    def step(self):
        """Each kind is tried in a random order until one is possible."""
        kinds = [self.deliver] * 4 + [self.deliver_again, self.overwrite, self.undo, self.reverse, self.release]
        kinds += [self.accept, self.return_a_workbook] * 3
        for kind in self.chance.sample(kinds, len(kinds)) if self.sent else [self.deliver]:
            if outcome := kind():
                self.done[kind.__name__] += 1
                return self.compare(kind, outcome)

    def new_files(self):
        files, chance = {}, self.chance
        columns = COLUMNS[: -1 if chance.random() < 0.2 else None]
        for id in chance.sample("abcdefg", chance.randint(1, 6)):
            clinic, serial = "Hill" if id in "abcd" else "Lake", next(self.serial)
            kg = chance.choice([serial, 7, 7, 7, 90_000 + serial, "x"])
            ward = "AB"[id in "ace"] if chance.random() < 0.95 else "C"
            cells = [id, ward, clinic, chance.randint(1, 3), chance.choice(["D", "X", *[""] * 10]), kg, f"n{id}"]
            files.setdefault(clinic, [",".join(columns)]).append(",".join(map(str, cells[: len(columns)])))
        return {clinic: "\n".join(lines) for clinic, lines in files.items()}

    def send(self, batch, files, mode):
        shutil.rmtree(folder := self.bench.root / "deliveries" / batch, ignore_errors=True)
        self.sent[batch] = (files, mode)
        day = AS_OF + timedelta(len(self.sent) + self.chance.choice([0, 0, 0, -2]))
        outcome = self.bench.run(self.source, write_files(folder, **files), batch=batch, as_of=day, set={"mode": mode})
        with feedback_on(self.bench.home, self.source, batch) as feedback:
            flagged = list(feedback.senders)
        if flagged and self.chance.random() < 0.8:
            self.workbooks.append(feedback_for(self.bench, self.source, self.chance.choice(flagged), batch))
        return outcome

    def deliver(self):
        return self.send(f"b{len(self.sent)}", self.new_files(), self.chance.choice(self.modes))

    def deliver_again(self):
        return self.send(f"b{len(self.sent)}", *self.chance.choice(list(self.sent.values())))

    def overwrite(self):
        """With other rows, or with most of the same ones in other places."""
        if not (batch := self.pick("published", "held")):
            return None
        (old, mode), files = self.sent[batch], self.new_files()
        for clinic, text in old.items() if self.chance.random() < 0.6 else ():
            (header, *rows), (new_header, *new) = text.split("\n"), files.get(clinic, text).split("\n")
            rows = [*new[: header == new_header], *rows[self.chance.randint(0, 1) :]] or rows
            files[clinic] = "\n".join([header, *rows])
        return self.send(batch, files, mode)

    def pick(self, *states):
        return self.chance.choice([batch for batch, state in self.states.items() if state in states] or [None])

    def decide(self, call, *given):
        try:
            result = call(self.bench.home, *given, Signature("steward"))
        except UsageError as refusal:
            assert "do not add up" not in str(refusal) and "failed" not in str(refusal)
            return {"refused": True}
        self.decisions += result.decisions
        return {"status": result.status}

    def accept(self):
        return (batch := self.pick("held")) and self.decide(accept_batch, "own", batch)

    def undo(self):
        return (batch := self.pick("published")) and self.decide(undo_batch, "own", batch)

    def reverse(self):
        return self.decisions and self.decide(reverse_decision, self.chance.choice(self.decisions))

    def release(self):
        if not self.quarantined:
            return None
        batch, file, number = self.chance.choice(self.quarantined)
        return self.decide(release_row, "own", batch, "visits", RowName(number, file), {"kg": str(next(self.serial))})

    def return_a_workbook(self):
        """Often long after it was written."""
        if not self.workbooks:
            return None
        path, chance = self.chance.choice(self.workbooks), self.chance
        edits = [{"kg": "40"}, {"kg": "40"}, {"kg": "40", "ward": "A"}, {"id": chance.choice("az")}, {"op": "X"}, {}]
        try:
            done = self.bench.hand_in(self.source, mend(path, {row: chance.choice(edits) for row in rows_in(path)}))
        except UsageError as refusal:
            assert "Nothing was recorded" in str(refusal) and "do not add up" not in str(refusal)
            return {"refused": True}
        self.decisions += done["decisions"]
        return done

    def read(self):
        self.states = self.bench.states()
        lines = f"""SELECT 'line', [change, batch, file, row_number::VARCHAR, row_count::VARCHAR, record_key, reason,
                    revision::VARCHAR] FROM audit.changes WHERE revision > {self.revision}"""
        tables = """UNION ALL SELECT 'row', [_batch, _file, _row::VARCHAR, id, ward, clinic, v::VARCHAR,
                    kg::VARCHAR, note]
                    FROM own_clean.visits
                    UNION ALL SELECT 'out', [_batch, _file, _row::VARCHAR] FROM own_quarantine.visits"""
        try:
            found = self.bench.sql(f"{lines} {tables} ORDER BY ALL")
        except UsageError as error:
            assert "does not exist" in str(error)
            found = self.bench.sql(lines)
        self.rows = [
            Row((*cells[:2], int(cells[2])), cells[3], tuple(cells[3:])) for what, cells in found if what == "row"
        ]
        self.quarantined = [(*cells[:2], int(cells[2])) for what, cells in found if what == "out"]
        lines = [cells for what, cells in found if what == "line"]
        self.revision = max([self.revision, *(int(cells[-1]) for cells in lines)])
        return [Line(c[0], (c[1], c[2], c[3] and int(c[3])), int(c[4]), c[5], c[6]) for c in lines]

    def compare(self, kind, outcome):
        before, lines, after = self.rows, self.read(), self.rows
        self.done.update(line.change for line in lines)
        assert all(line.reason in REASONS[line.change] for line in lines)
        assert set(self.states.values()) <= {"published", "held", "undone"}
        is_delivery = kind in (self.deliver, self.deliver_again, self.overwrite)
        if outcome.get("refused") or (is_delivery and outcome["status"] == "held"):
            assert (lines, after) == ([], before)
        left, entered, changed = (
            self.rows_of([line for line in lines if line.change == change], rows)
            for change, rows in (("left", before), ("entered", after), ("changed", after))
        )
        assert len(before) + len(entered) - len(left) == len(after)

        # Whatever has no line is as it was, and each line that says "changed" is one row whose values differ.
        remaining = Counter(row.values for row in before) - Counter(row.values for row in left)
        untouched = Counter(row.values for row in after) - Counter(row.values for row in (*entered, *changed))
        assert untouched <= remaining
        former = remaining - untouched
        assert former.total() == len(changed)
        if self.key:
            assert len({row.id for row in after}) == len(after)
            assert sorted(values[0] for values in former.elements()) == sorted(row.id for row in changed)
            assert not any(row.values in former for row in changed)
        if is_delivery and outcome["status"] == "published":
            assert 2 * len(after) >= len(before)

    def rows_of(self, lines, rows):
        """Each line names rows that are there: one by its place and key, or all of a batch."""
        found = []
        for line in lines:
            batch, file, number = line.place
            own = [
                r
                for r in rows
                if r.place[0] == batch and (not number or (r.place[2] == number and file in (None, r.place[1])))
            ]
            assert len(own) == line.count
            assert not (number and self.key) or line.key == own[0].id
            found += own
        assert len(set(found)) == len(found)
        return found


def live(seeds):
    done = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            history = History(Bench(Path(folder)), Random(seed), by_period=seed % 5 == 4)
            try:
                for _ in range(STEPS):
                    history.step()
            except Exception as error:
                error.add_note(f"History {seed}: {history.sent} {history.done}")
                raise
            done += history.done
    return done


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 25])
def test_the_record_of_changes_explains_what_readers_see(first):
    done = live(range(first, first + 25))
    assert {"deliver_again", "overwrite", "undo", "accept", "return_a_workbook", "left", "changed"} <= done.keys()


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 1000, 20))
def test_a_thousand_histories(first):
    live(range(first, first + 20))
