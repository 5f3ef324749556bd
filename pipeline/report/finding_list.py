"""One page of the rows that have open findings, with the ways to narrow the list. It is masked unless asked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pipeline.batches.view import BatchView, configured_for
from pipeline.engine.database import Row
from pipeline.model.facts.places import part_name
from pipeline.report.open_rows import NONE, OpenRows, Selection, key_of
from pipeline.report.samples import Samples
from pipeline.store.lake.batches import batch_of

PAGE_SIZE = 50
VALUES_SHOWN = 8
MOST_CHOICES = 500


class CommonValue(NamedTuple):
    column: str
    shown: str
    rows: int
    selection: Selection


@dataclass
class FindingList:
    open_rows: OpenRows
    selection: Selection
    page: int
    identifying: bool

    def __post_init__(self) -> None:
        (total,) = self.open_rows.counted(self.selection)
        self.total, self.quarantined = total["rows"], total["quarantined"]
        self.pages = max(-(-self.total // PAGE_SIZE), 1)
        self.page = min(self.page, self.pages)
        self._views = {self.open_rows.view.batch.name: self.open_rows.view}

    @cached_property
    def rows(self) -> list[list[Row]]:
        """Returns each row's findings. The urgent rows come first, and then those whose faulty value is commonest."""
        found = self.open_rows.view.rows(f"""
            WITH selected AS (
                SELECT *, count(*) OVER (PARTITION BY table_name, column_name, value) AS alike
                FROM {self.open_rows.selected(self.selection)}
            ), on_page AS (
                SELECT _batch, table_name, _row, row_number() OVER (
                    ORDER BY bool_or(is_urgent) DESC, max(alike) DESC, arg_max(value, (alike, value)),
                             _batch, table_name, _row
                ) AS place
                FROM selected GROUP BY _batch, table_name, _row ORDER BY place
                LIMIT {PAGE_SIZE} OFFSET {(self.page - 1) * PAGE_SIZE}
            )
            FROM selected JOIN on_page USING (_batch, table_name, _row) ORDER BY place, NOT is_reason, rule, message""")
        by_row = defaultdict(list)
        for finding, value in zip(found, self._values_of(found), strict=True):
            sender = finding["sender"] and self.open_rows.name_of_sender(finding["table_name"], finding["sender"])
            shown = {"value": value, "sender": sender, "part": part_name(finding["file"], finding["sheet"])}
            table = self._view_of(finding["_batch"]).source.table(finding["table_name"])
            shown["message"] = table.with_headings(finding["message"], finding["column_name"])
            by_row[finding["place"]].append(finding | shown | ({} if self.identifying else {"record_key": None}))
        return list(by_row.values())

    @cached_property
    def common_values(self) -> list[CommonValue]:
        """Returns the faulty values that several rows share."""
        example = "arg_min(struct_pack(_batch, rule, rule_part), (_batch, _row)) AS example"
        every = self.open_rows.counted(self.selection, "table_name, column_name, value", example)
        found = [each | each["example"] for each in every if each["column_name"] and each["rows"] > 1][:VALUES_SHOWN]
        return [
            CommonValue(
                each["column_name"],
                shown,
                each["rows"],
                replace(
                    self.selection, table=each["table_name"], column=each["column_name"], value=key_of(each["value"])
                ),
            )
            for each, shown in zip(found, self._values_of(found), strict=True)
        ]

    def choices(self, field: str) -> dict[str, str]:
        """Returns what a field of the selection can be set to, and the words for each choice."""
        wider = replace(self.selection, **{field: ""})
        if field != "sender":
            found = self.open_rows.counted(
                wider, f"coalesce({'table_name' if field == 'table' else field}, '{NONE}') AS choice"
            )
            return {each["choice"]: f"{each['choice']} ({each['rows']:,})" for each in found[:MOST_CHOICES]}
        found = self.open_rows.counted(wider, "whose", "min(table_name) AS table_name, min(sender) AS sender")
        senders = ((each["table_name"], each["sender"], each["rows"]) for each in found[:MOST_CHOICES])
        return {
            self.open_rows.key_of_sender(table, sender): f"{self.open_rows.name_of_sender(table, sender)} ({rows:,})"
            for table, sender, rows in senders
        }

    @cached_property
    def cells(self) -> dict[str, str]:
        """The columns that can be corrected, with their headers, if the list is of one table. Those at fault lead."""
        found = self.open_rows.counted(self.selection, "table_name, column_name", "max(_batch) AS batch")
        if len({each["table_name"] for each in found}) != 1:
            return {}
        table = self._view_of(found[0]["batch"]).source.table(found[0]["table_name"])
        at_fault = (table.cells_behind((each["column_name"] or "").split(", ")) for each in found)
        columns = [*(column for columns in at_fault for column in columns), *table.file_columns]
        return {column.name: column.heading for column in columns}

    def _values_of(self, findings: Sequence[Row]) -> list[str]:
        """Whether a value may be shown depends on the batch that it came in."""
        alike, shown = defaultdict(list), dict[int, str]()
        for at, each in enumerate(findings):
            alike[each["_batch"], each["table_name"], each["column_name"], each["rule"], each["rule_part"]].append(at)
        for (batch, table, column, rule, part), places in alike.items():
            view = self._view_of(batch)
            samples = Samples(view, view.source.table(table), identifying=self.identifying)
            texts = [findings[at]["value"] or "" for at in places]
            shown |= dict(zip(places, samples.recorded_values(rule, part, column, texts), strict=True))
        return [shown[at] for at in range(len(findings))]

    def _view_of(self, name: str) -> BatchView:
        if name not in self._views:
            view = self.open_rows.view
            edition = next(e for stack in self.open_rows.stacks for e in stack.editions if e.batch == name)
            batch = batch_of(view.home, view.source.name, edition)
            self._views[name] = BatchView(
                view.home, *configured_for(view.home, self.open_rows.source, batch), batch, view.db
            )
        return self._views[name]
