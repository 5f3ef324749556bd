"""A workbook for each sender: what is wrong in plain words, and then its flagged rows to mend."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from pipeline.batches.kinds import kind_of
from pipeline.batches.view import BatchView, own_tables, tables_after, viewing
from pipeline.engine.judging.duplicates import record_key
from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.model.feedback import FIRST_SHEET
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.report.flagged import Line, headers_of, lines_of, write_sheets
from pipeline.spreadsheet import new_workbook, write_row
from pipeline.sqltext import fill, literal
from pipeline.store.batches import Batch, State, list_batches, require_batch, stored_ledger
from pipeline.store.files import write_json
from pipeline.store.home import Home
from pipeline.store.published import read_shown
from pipeline.store.records import find_record

NO_SENDER = "No sender"
WRITTEN = ".feedback.json"
"""Lists the workbooks in a folder, so that one is removed when its sender has nothing left to fix."""
TO_DO = "Compare the red cell with your own records, and type the right value."


@dataclass
class Feedback:
    """On one delivery. The views after the first are of the mended workbooks that have come back since."""

    views: Sequence[BatchView]

    @cached_property
    def tables(self) -> list[Table]:
        return [table for table in self.views[0].source.tables if table.sender]

    @cached_property
    def senders(self) -> dict[str, int]:
        """Those with something to fix, and how many rows."""
        found = Counter[str]()
        for table, view in ((table, view) for table in self.tables for view in self.views):
            query = f"SELECT sender, count(DISTINCT row_number) AS rows FROM {view.scan('findings', table)}"
            rows = view.rows(f"{query} WHERE {self._wanted(view, table)} GROUP BY sender")
            found.update({row["sender"] or "": row["rows"] for row in rows})
        return dict(sorted(found.items()))

    def write_all(self, folder: Path) -> dict[str, int]:
        """By file name, its rows."""
        names, lines = file_names(list(self.senders)), self._lines("true")
        before = find_record(folder / WRITTEN, list[str]) or []
        write_json(folder / WRITTEN, sorted({*before, *names.values()}))
        for sender, name in names.items():
            self._write(sender, lines[sender], folder / name)
        for stale in set(before) - set(names.values()):
            (folder / Path(stale).name).unlink(missing_ok=True)
        write_json(folder / WRITTEN, list(names.values()))
        return {name: self.senders[sender] for sender, name in names.items()}

    def write_one(self, sender: str, path: Path) -> None:
        if sender not in self.senders:
            raise UsageError("That sender has nothing to fix in this batch.")
        self._write(sender, self._lines(f"coalesce(sender, '') = {literal(sender)}")[sender], path)

    def _wanted(self, view: BatchView, table: Table) -> str:
        leave_out = fill(table.feedback.leave_out, view.parameters, raw=False)
        view.show_tables(tables_after(view) or own_tables([view]), leave_out)
        came_back = [
            f"SELECT {record_key(table, delivered=True)} FROM {later.typed(table)}"
            for later in self.views[self.views.index(view) + 1 :]
            if table.record_columns
        ]
        since = f" AND (record_key IN ({' UNION '.join(came_back)})) IS NOT TRUE" if came_back else ""
        return f"decision_id IS NULL AND ({leave_out}) IS NOT TRUE{since}"

    def _headers(self, table: Table) -> dict[str, str]:
        return {raw: header for view in self.views for raw, header in headers_of(view, table).items() if header}

    def _lines(self, where: str) -> dict[str, dict[str, list[Line]]]:
        """By sender and table."""
        found: dict[str, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
        for table, view in ((table, view) for table in self.tables for view in self.views):
            own = list(headers_of(view, table))
            places = [own.index(raw) if raw in own else None for raw in self._headers(table)]
            for line in lines_of(view, table, f"{where} AND {self._wanted(view, table)}"):
                advice = dict.fromkeys(_to_do(table, f["rule"], f.get("rule_part")) for f in line.findings)
                found[line.findings[0].get("sender") or ""][table.name].append(
                    replace(
                        line,
                        values=[None if at is None else line.values[at] for at in places],
                        bad={column for column, at in enumerate(places) if at in line.bad},
                        problems=[*line.problems, *advice],
                    )
                )
        return found

    def _write(self, sender: str, lines: Mapping[str, Sequence[Line]], path: Path) -> None:
        can_merge = all(table.merged_by for table in self.views[0].source.tables)
        with new_workbook(path) as book:
            self._write_first_sheet(book, sender, lines, can_merge=can_merge)
            for table in (table for table in self.tables if table.name in lines):
                title = sender if table.sender == "_sheet" and sender and len(self.tables) == 1 else table.name
                title = re.sub(r"[][:*?/\\]|^'|'$", "_", title[:31])
                write_sheets(book, title, table, self._headers(table), lines[table.name], marks_kept=not can_merge)

    def _write_first_sheet(
        self, book: Any, sender: str, lines: Mapping[str, Sequence[Line]], *, can_merge: bool
    ) -> None:
        batch, sheet = self.views[0].batch, book.add_worksheet(FIRST_SHEET)
        bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True, "valign": "top"})
        sheet.set_column(0, 0, 8)
        sheet.set_column(1, 2, 70)
        rows = [line for each in lines.values() for line in each]
        out = sum(not line.inserted for line in rows)
        said = [
            f"For {sender or 'whoever sent the rows that name no sender'}: rows to correct",
            f"This is about your rows in the delivery {batch.name} of {batch.as_of}.",
            f"Rows with a problem: {len(rows):,}. Of those, {out:,} are missing from the figures until corrected.",
            "The next sheet has just those rows. A red cell is the one to look at, and the last columns say why.",
            "Correct the cells, and your own records too. Then send this file back as it is, with all its sheets.",
            *["A row marked as already published is not loaded again: correct it in your next delivery."]
            * (not can_merge),
            "This file holds personal data.",
        ]
        for at, sentence in enumerate(said):
            write_row(sheet, at, [sentence], [None if at else book.add_format({"bold": True, "font_size": 14})])
        write_row(sheet, len(said) + 1, ["Rows", "What is wrong", "What to do"], [bold] * 3)
        problems = Counter(
            (finding["message"], _to_do(table, finding["rule"], finding.get("rule_part")))
            for table in self.tables
            for line in lines.get(table.name, ())
            for finding in line.findings
        )
        for at, (words, count) in enumerate(problems.most_common(), len(said) + 2):
            write_row(sheet, at, [count, *words], [wrapped] * 3)


@contextmanager
def feedback_on(home: Home, source: Source, batch: str | None = None, *, published: bool = False) -> Iterator[Feedback]:
    """By default on the latest delivery, even if it is held, since that is when its senders are needed most."""
    if not any(table.sender for table in source.tables):
        raise UsageError(f"No table of source '{source.name}' says who sent a row; declare Table(sender=...).")

    def is_mended(each: Batch) -> bool:
        return any(line.get("mended") for line in stored_ledger(home, each))

    shown = [
        edition.as_batch(require_batch(home, source.name, edition.batch)) for edition in read_shown(home, source.name)
    ]
    held = [] if published else [b for b in list_batches(home, source.name) if b.state is State.HELD]
    batches = sorted([*shown, *(b for b in held if kind_of(source, b).is_real)], key=lambda each: each.arrived)
    chosen = (
        require_batch(home, source.name, batch) if batch else next((b for b in batches[::-1] if not is_mended(b)), None)
    )
    if not chosen:
        raise UsageError(f"Source '{source.name}' has no published or held batch to give feedback on.")
    since = takewhile(is_mended, (each for each in shown if each.arrived > chosen.arrived))
    with ExitStack() as opened:
        views = [opened.enter_context(viewing(home, source, each)) for each in (chosen, *since)]
        for table in (table for table in views[0].source.tables if table.sender):
            if "senders" not in views[0].judged(table):
                raise UsageError(f"Batch '{chosen.name}' was judged before its senders were declared; run it again.")
        yield Feedback(views)


def file_names(senders: Sequence[str]) -> dict[str, str]:
    """A name that a file system could misread, or confuse with another, gets a mark of its own."""
    plain = {
        s: re.sub(r"[^\w ()+,.'&-]|\.\.", "_", s).strip(" .-+").encode()[:100].decode(errors="ignore") for s in senders
    }
    counts = Counter(name.casefold() for name in (*plain.values(), NO_SENDER))

    def is_clear(sender: str, name: str) -> bool:
        is_reserved = re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name)
        return name == sender and counts[name.casefold()] == 1 and not is_reserved

    named = {s: name if is_clear(s, name) else f"{digest(s)[:6]} {name}".strip() for s, name in plain.items()}
    return {sender: f"{name if sender else NO_SENDER}.xlsx" for sender, name in named.items()}


def _to_do(table: Table, rule: str, part: str | None) -> str:
    """A rule's own advice, unless that is for an engineer."""
    own = [
        each.fix for each in table.parts_of(rule, [part]) if each.fix and each in table.rules and "`" not in each.fix
    ]
    return f"{own[0].rstrip('.')}." if own else TO_DO
