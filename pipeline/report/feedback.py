"""A workbook for each sender: what is wrong in plain words, and then its flagged rows to mend."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.assessment.sender_labels import SenderLabels
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import BatchView, viewing
from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.messages import some
from pipeline.model.declaration.feedback import FIRST_SHEET
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.report.flagged import Line, lines_of, write_rows_to_mend
from pipeline.spreadsheet import new_workbook, write_row
from pipeline.sqltext import literal
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import State, batch_of, list_batches, require_batch
from pipeline.store.lake.published import read_shown
from pipeline.store.views.sent_again import rows_seen_in_an_earlier_version

NO_SENDER = "No sender"
WRITTEN = ".feedback.json"
"""Lists the workbooks in a folder, so that one is removed when its sender has nothing left to fix."""
NOTHING_HERE = "That sender has nothing to fix in this batch."
URGENT = "Urgent:"
TO_DO = "Compare the red cell with your own records, and type the right value."


def rows_to_correct(view: BatchView, table: Table) -> Counter[str]:
    """Counts, by sender, the batch's rows that have an open finding."""
    query = f"SELECT sender, count(DISTINCT _row) AS rows FROM {view.open_findings(table)} GROUP BY sender"
    return Counter({row["sender"] or "": row["rows"] for row in view.rows(query)})


@dataclass
class SenderWorkbooks:
    views: Sequence[BatchView]
    """The batches with open findings, oldest first."""
    newest: BatchView
    has_every_batch: bool
    """Only then has a sender without findings here nothing left to fix."""

    @cached_property
    def tables(self) -> list[Table]:
        return [table for view in self.views[:1] for table in view.source.tables if table.sender]

    @cached_property
    def senders(self) -> dict[str, int]:
        """Counts the rows to correct of each sender that has any."""
        found = sum((rows_to_correct(view, table) for view in self.views for table in self.tables), Counter[str]())
        return dict(sorted(found.items()))

    def name_of(self, sender: str) -> str:
        return next((labels.declared[sender] for labels in self._labels if sender in labels.declared), sender)

    @cached_property
    def _labels(self) -> list[SenderLabels]:
        return [SenderLabels.of(self.newest, table) for table in self.tables]

    def write_all(self, folder: Path) -> dict[str, int]:
        """Writes a workbook for each sender, and returns the number of rows in each file."""
        names, lines = file_names({sender: self.name_of(sender) for sender in self.senders}), self._lines("true")
        before = find_record(folder / WRITTEN, list[str]) or []
        write_json(folder / WRITTEN, sorted({*before, *names.values()}))
        for sender, name in names.items():
            self._write(sender, lines[sender], folder / name)
        if self.has_every_batch:
            for stale in set(before) - set(names.values()):
                (folder / Path(stale).name).unlink(missing_ok=True)
            write_json(folder / WRITTEN, list(names.values()))
        return {name: self.senders[sender] for sender, name in names.items()}

    def write_one(self, sender: str, path: Path) -> None:
        if sender not in self.senders:
            raise UsageError("That sender has nothing to fix." if self.has_every_batch else NOTHING_HERE)
        self._write(sender, self._lines(f"coalesce(sender, '') = {literal(sender)}")[sender], path)

    def _lines(self, where: str) -> dict[str, dict[str, list[Line]]]:
        """Returns the rows to correct by sender and table, the urgent ones first."""
        found: dict[str, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
        for table in self.tables:
            lines = (line for view in self.views for line in lines_of(view, table, view.open_findings(table), where))
            for line in sorted(lines, key=lambda line: not any(each.get("is_urgent") for each in line.findings)):
                urgent = [URGENT] if any(finding.get("is_urgent") for finding in line.findings) else []
                advice = dict.fromkeys(_to_do(table, f["rule"], f.get("rule_part")) for f in line.findings)
                problems = [*urgent, *line.problems, *advice]
                found[line.shown.sender or ""][table.name].append(replace(line, problems=problems))
        return found

    def _write(self, sender: str, lines: Mapping[str, Sequence[Line]], path: Path) -> None:
        with new_workbook(path) as book:
            self._write_first_sheet(book, sender, lines)
            write_rows_to_mend(book, {t.name: (t, lines[t.name]) for t in self.tables if t.name in lines})

    def _in_the_figures(self, lines: Sequence[Line]) -> str:
        """What readers have of these rows."""
        out = [line for line in lines if not line.inserted or line.view.batch.state is State.HELD]
        earlier = sum((line.shown.table, line.view.batch.name, line.shown.row) in self._seen_earlier for line in out)
        missing = len(out) - earlier
        said = f"Of those, {missing:,} {'is' if missing == 1 else 'are'} missing from the figures until corrected."
        return said + (f" For {earlier:,} more, the figures have what you sent earlier." if earlier else "")

    @cached_property
    def _seen_earlier(self) -> set[tuple[str, str, int]]:
        """Returns the table, batch and id of each quarantined row of which readers see an earlier version."""
        view = self.newest
        others = [e for e in read_shown(view.home, view.source.name) if e.scope == view.batch.scope]
        stack = view.stack_of(list({e.batch: e for e in (*others, *view.stack.editions)}.values()))
        found = ((t.name, view.rows(f"FROM {rows_seen_in_an_earlier_version(stack, t.name)}")) for t in self.tables)
        return {(table, row["_batch"], row["_row"]) for table, rows in found for row in rows}

    def _write_first_sheet(self, book: Any, sender: str, lines: Mapping[str, Sequence[Line]]) -> None:
        sheet = book.add_worksheet(FIRST_SHEET)
        bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True, "valign": "top"})
        sheet.set_column(0, 0, 8)
        sheet.set_column(1, 2, 70)
        rows = [line for each in lines.values() for line in each]
        having = {line.view for line in rows}
        deliveries = [f"{view.batch.name} of {view.batch.as_of}" for view in self.views if view in having]
        said = [
            f"For {self.name_of(sender) or 'whoever sent the rows that name no sender'}: rows to correct",
            f"This is about your rows in the {'deliveries' if deliveries[1:] else 'delivery'} {some(deliveries)}.",
            f"Rows to correct: {len(rows):,}. {self._in_the_figures(rows)}",
            "The next sheet has just those rows. A red cell is the one to look at, and the second column says why.",
            "Correct the cells, and your own records too. Then send this file back as it is, with all its sheets.",
            "Only the cells that you change are taken. New rows belong in your next delivery.",
            "This file holds personal data.",
        ]
        for at, sentence in enumerate(said):
            write_row(sheet, at, [sentence], [None if at else book.add_format({"bold": True, "font_size": 14})])
        write_row(sheet, len(said) + 1, ["Rows", "What is wrong", "What to do"], [bold] * 3)
        problems = Counter(
            (
                f"{URGENT} " * finding.get("is_urgent", False)
                + table.with_headings(finding["message"], finding["column_name"]),
                _to_do(table, finding["rule"], finding.get("rule_part")),
            )
            for table in self.tables
            for line in lines.get(table.name, ())
            for finding in line.findings
        )
        in_order = sorted(problems.most_common(), key=lambda each: not each[0][0].startswith(URGENT))
        for at, (words, count) in enumerate(in_order, len(said) + 2):
            write_row(sheet, at, [count, *words], [wrapped] * 3)


@contextmanager
def feedback_on(
    home: Home, source: Source, batch: str | None = None, *, published: bool = False
) -> Iterator[SenderWorkbooks]:
    """Opens the workbooks for one batch, or by default for all that readers see.

    The latest delivery counts too if it is held, since senders are needed most then.
    """
    if not any(table.sender for table in source.tables):
        raise UsageError(f"No table of source '{source.name}' says who sent a row; declare Table(sender=...).")

    shown = [batch_of(home, source.name, edition) for edition in read_shown(home, source.name)]
    held = [] if published else [b for b in list_batches(home, source.name) if b.state is State.HELD]
    batches = [each for each in (*shown, *held) if kind_of(source, each).is_real]
    latest = max(reversed(batches), key=lambda each: each.arrived, default=None)
    if not (chosen := require_batch(home, source.name, batch) if batch else latest):
        raise UsageError(f"Source '{source.name}' has no published or held batch to give feedback on.")
    with viewing(home, source, chosen) as view:
        others = [] if batch else [b for b in shown if b.scope == chosen.scope and b.name != chosen.name]
        others = chosen.load_mode.judged_against(others) if chosen.state is State.HELD else others
        views = sorted([*map(view.beside, others), view], key=lambda each: (each.batch.as_of, each.batch.arrived))
        tables = [table for table in view.source.tables if table.sender]
        if any("senders" not in view.judged(table) for table in tables):
            raise UsageError(f"Batch '{chosen.name}' was judged before its senders were declared; run it again.")
        having = [each for each in views if any(each.judged(table)["rules"] for table in tables)]
        yield SenderWorkbooks(having, view, has_every_batch=not batch)


def file_names(called: Mapping[str, str]) -> dict[str, str]:
    """Returns each sender's file name, from what it is `called`.

    A name that could be confused gets a mark of its own.
    """
    plain = {
        sender: re.sub(r"[^\w ()+,.'&-]|\.\.", "_", name).strip(" .-+").encode()[:100].decode(errors="ignore")
        for sender, name in called.items()
    }
    counts = Counter(name.casefold() for name in (*plain.values(), NO_SENDER))

    def is_clear(sender: str, name: str) -> bool:
        is_reserved = re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name)
        return name == called[sender] and counts[name.casefold()] == 1 and not is_reserved

    named = {s: name if is_clear(s, name) else f"{digest(s)[:6]} {name}".strip() for s, name in plain.items()}
    return {sender: f"{name if sender else NO_SENDER}.xlsx" for sender, name in named.items()}


def _to_do(table: Table, rule: str, part: str | None) -> str:
    """A rule's own advice, unless that is for an engineer."""
    own = [
        each.fix for each in table.parts_of(rule, [part]) if each.fix and each in table.rules and "`" not in each.fix
    ]
    return f"{own[0].rstrip('.')}." if own else TO_DO
