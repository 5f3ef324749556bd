"""Judges a batch of changes: each row is a version of a record, or its deletion."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pipeline.engine.database import blaming, one_row
from pipeline.engine.judging.judge import NOT_EXCLUDED, Judge
from pipeline.engine.judging.merging.carrying import find_carried
from pipeline.engine.judging.merging.copies import account_for_the_origin
from pipeline.engine.judging.merging.late_rows import LateRows
from pipeline.engine.judging.merging.lookups import Lookups
from pipeline.engine.judging.merging.versions import SUPERSEDED, Versions
from pipeline.engine.judging.rules.duplicates import (
    Contest,
    contenders_for,
    copies_to_review,
    earlier_rows,
    unique_findings,
)
from pipeline.engine.judging.rules.references import as_delivered, names_its_parent
from pipeline.engine.judging.rules.row_rules import column_of
from pipeline.engine.task import Task
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, parts_of
from pipeline.model.facts.places import PART_OF_ROW, Parts, part_name
from pipeline.model.facts.steps import MERGED, LedgerLine, Waiting
from pipeline.model.rules.declared import Correct, Exclude, References, RowRule, Rule, Unique
from pipeline.model.rules.implied import ALREADY_LOADED, ERASED, INVALID, MISSING, UNREADABLE_PART, ParentRemoved
from pipeline.model.rules.merging import CHILDREN_STAY, FUTURE_VERSION, GONE, UNKNOWN_DELETED, ParentDeleted
from pipeline.sqltext import literal, name, names, parquet, raw_name
from pipeline.store.exchanges.fetches import Counts, counts_of, was_fetched
from pipeline.store.tables.sql import same

IS_DELETION = "_row IN (FROM deletions)"
QUARANTINED = "(FROM judged SEMI JOIN (FROM removed WHERE action = 'quarantine') USING (_row))"


def refuse_another_form(task: Task, table: Table, file: FileFacts) -> None:
    for last in task.around.earlier[-1:] if task.plan.source.forms else ():
        read = last.manifest_of(task.before.home, f"read.{table.name}")
        before, now = (each.get("form", "tables") for each in (read.file if read else file, file))
        # A table that was not delivered then says nothing about the form.
        if before != now and read and (read.file["file"] or "form" in read.file):
            raise DeliveryError(
                f"Batch {last.batch} came as {before} and this one as {now}, so their records cannot be matched",
                Remedy("full_load", value=str(now)),
            )


class MergeJudge(Judge):
    def __init__(self, task: Task, table: Table, file: FileFacts) -> None:
        super().__init__(task, table, file)
        self.db, self.kept = task.connection, task.plan.kept_name(table)
        self.merging = task.stack.versioned[self.kept].merging
        self.versions = Versions(task, self.merging)
        self.late = LateRows(task, table, self.rules)
        self._has_deletions, self._held_back = False, 0
        refuse_another_form(task, table, file)
        self._keep_what_the_file_lacks()
        self._is_compared = GONE in file["headers"]
        if table.may_be_undated and not self._is_compared:
            self.typed = self._dated(self.typed, str(table.version))

    def reads_a_file_once(self) -> bool:
        """A file is fetched only when it has changed, so one that equals an older one has changed back."""
        return not was_fetched(self.task.before.home, self.task.plan.source.name, self.task.batch)

    def _keep_what_the_file_lacks(self) -> None:
        with blaming(f"Merging {self.table.name}"):
            self.carried = find_carried(self.task, self.table, self.file, self.typed)
        if self.carried:
            self._type_rows()

    def _dated(self, rows: str, version: str) -> str:
        """A row without a version is of its batch's date, and never older than what is there."""
        by, time = self.table.merged_by, name(version)
        is_undated = f"{time} IS NULL AND {raw_name(version)} IS NULL"
        live = self.task.before.live(self.kept) or f"(FROM {rows} WHERE false)"
        with blaming(f"Merging {self.table.name}"):
            self.db.execute(f"""
                CREATE TABLE dated AS SELECT {names(by)}, max({time}) AS _newest
                FROM (FROM {live} UNION ALL BY NAME SELECT {time} FROM {rows} WHERE false) AS own
                SEMI JOIN (FROM {rows} WHERE {is_undated}) AS sought ON {same(by, "own", "sought")} GROUP BY ALL
            """)
        newest, rows = "NULL", f"{rows} AS own"
        # The join makes every later scan read the columns that name a record, so a full load does without.
        if self.db.execute("FROM dated LIMIT 1").fetchall():
            newest, rows = "_newest", f"{rows} LEFT JOIN dated ON {same(by, 'own', 'dated')}"
        filled = self.task.fill(f"CAST(greatest($as_of, {newest}) AS {self.table.column(version).sql_type})")
        return f"(SELECT own.* REPLACE (if({is_undated}, {filled}, {time}) AS {time}) FROM {rows})"

    def queries(self) -> dict[str, Callable[[], str | None]]:
        def history() -> str:
            rows = " UNION ALL ".join(
                f"SELECT _batch, _row FROM {parquet(self.task.target(role))}" for role in ("kept", "admitted")
            )
            return f"""SELECT _batch, _row, coalesce(_outcome, 'inserted') AS _outcome
                       FROM ({rows}) LEFT JOIN placed USING (_batch, _row)"""

        return {
            **super().queries(),
            "kept": lambda: f"FROM {self._as_versions('judged')}",
            "admitted": lambda: "FROM admitted" if self.late.are_ready else None,
            "waiting": lambda: self.late.who_waits(self._as_versions("judged")),
            "superseded": lambda: f"FROM {SUPERSEDED}",
            "history": history,
        }

    def _lookups(self) -> Lookups:
        lookups = super()._lookups()
        lookups.of_versions(self.late, has_deletions=self._has_deletions)
        if self.late.turned_away:
            lookups.of_everything()
        return lookups

    def complete(self, line: LedgerLine) -> None:
        outcomes = self.db.execute(f"""
            SELECT if(_is_admitted, _batch, NULL), {PART_OF_ROW}, _outcome, count(*)
            FROM {parquet(self.task.target("history"))}
            LEFT JOIN (SELECT _batch, _row, true AS _is_admitted FROM {parquet(self.task.target("admitted"))})
            USING (_batch, _row) GROUP BY ALL ORDER BY ALL
        """).fetchall()
        counts = [count for admitted_from, *count in outcomes if not admitted_from]
        by_part = Counter({(part, outcome): rows for part, outcome, rows in counts})
        for outcome in MERGED:
            line[outcome] = sum(rows for _, each, rows in counts if each == outcome)
            for number, part in Parts(line["parts"]).numbered().items():
                part[outcome] = by_part[number, outcome]
        if self._has_deletions:
            (self.kept_deletions,) = one_row(self.db, "SELECT count(*) FROM deletions ANTI JOIN removed USING (_row)")
        let_in: Counter[str] = Counter()
        for batch, *_, rows in (each for each in outcomes if each[0] not in (None, self.task.batch)):
            let_in[batch] += rows
        line["let_in_from"] = dict(let_in)
        line["let_in"], line["held_back"] = sum(line["let_in_from"].values()), self._held_back
        if self.late.turned_away:
            line["turned_away"] = self.late.turned_away

    @staticmethod
    def complete_without_rows(line: LedgerLine) -> None:
        for outcome in MERGED:
            line[outcome] = 0
            for part in line["parts"]:
                part[outcome] = 0
        line["let_in_from"], line["let_in"], line["held_back"] = {}, 0, 0

    @staticmethod
    def awaited_without_rows(task: Task, table: Table, file: FileFacts) -> list[References]:
        refuse_another_form(task, table, file)
        return LateRows(task, table, table.rules).references

    def imbalances(self, line: LedgerLine) -> list[str]:
        kept, placed = line["kept"], sum(line.get(outcome, 0) for outcome in MERGED)
        return [] if placed == kept else [f"{kept:,} rows are kept, and {placed:,} have a place among the versions"]

    def records(self) -> str:
        return f"(FROM {super().records()} WHERE NOT _deleted)"

    def notes_on_the_origin(self) -> Iterable[str]:
        counts = counts_of(self.task.before.home, self.task.plan.source.name, self.task.batch).get(self.table.name)
        return self._account_for(counts) if counts else ()

    def _account_for(self, counts: Counts) -> Iterable[str]:
        return account_for_the_origin(self.task, self.table, counts)

    def waiting(self) -> dict[str, Waiting]:
        return self.late.summary()

    def _find_references(self) -> None:
        with blaming(f"The condition `deleted` of {self.table.name}"):
            condition = self.task.fill(self.table.deleted or "false")
            if self._is_compared:
                condition = f"({condition}) OR {self._is_gone}"
            deletions = f"CREATE TABLE deletions AS SELECT _row FROM judged WHERE ({condition}) IS TRUE"
            self._has_deletions = bool(one_row(self.db, deletions)[0])
        self.verbatim = {} if self._has_deletions else self.verbatim  # A deletion's other columns are blanked.
        self._doubt_parts_that_lack_columns()
        super()._find_references()
        for position, rule in enumerate(self.rules):
            if isinstance(rule, ParentDeleted):
                self._find_deleted_parents(position, rule.reference)
        # A deletion needs only its key and version.
        if self._has_deletions:
            needed = self.table.deletion_columns
            spared = [at for at, rule in enumerate(self.rules) if not self._judges_deletions(rule, needed)]
            self.db.execute(f"DELETE FROM found WHERE list_contains({literal(spared)}, rule) AND {IS_DELETION}")
        if self._is_compared and self.table.version:
            self._allow_any_version(self.table.version)

    @property
    def _is_gone(self) -> str:
        return f"_row IN (SELECT _row FROM {self.raw} WHERE {GONE} IS NOT NULL)"

    def _allow_any_version(self, version: str) -> None:
        """What the origin has now is a record's latest, so its version may be empty or ahead of the clock."""
        about_it = [(at, r.id) for at, r in enumerate(self.rules) if getattr(r, "column", None) == version]
        missing, future = ([-1, *(at for at, id in about_it if id == wanted)] for wanted in (MISSING, FUTURE_VERSION))
        allowed = f"FROM judged WHERE {name(version)} IS NULL AND NOT {self._is_gone}"
        if self.table.column(version).required:
            allowed += " AND false"
        elif self.table.key:  # Nothing would tell two such rows of one record apart.
            allowed += f" QUALIFY count(*) OVER (PARTITION BY {names(self.table.key)}) = 1"
        self.db.execute(f"""
            DELETE FROM found WHERE rule IN {literal(future)}
            OR rule IN {literal(missing)} AND ({self._is_gone} OR _row IN (SELECT _row {allowed}))
        """)

    def _judges_deletions(self, rule: Rule, needed: list[str]) -> bool:
        if isinstance(rule, Correct):
            return not rule.set.keys().isdisjoint(needed)
        if isinstance(rule, RowRule):
            return rule.id in (INVALID, MISSING, FUTURE_VERSION) and column_of(self.table, rule) in needed
        return not (isinstance(rule, References | ParentRemoved | ParentDeleted))

    def _doubt_parts_that_lack_columns(self) -> None:
        """A file with only the columns that deletions need would blank the rest of any record that it updated."""
        parts, position = Parts(parts_of(self.file)).numbered(), self.rules.index(UNREADABLE_PART)
        for number, part in ((n, part) for n, part in parts.items() if part.get("only_deletions")):
            if self.db.execute(
                f"FROM {NOT_EXCLUDED} WHERE {PART_OF_ROW} = {number} AND NOT {IS_DELETION} LIMIT 1"
            ).fetchall():
                self.spellings.doubts[number] = doubt = DeliveryError(
                    f"{part_name(part['file'], part['sheet'])} has only the columns that a deletion needs, and rows "
                    "that are no deletions; send those with every column."
                )
                if len(parts) == 1:
                    raise doubt
                self._note(f"SELECT _row, {position} AS rule FROM {self.raw} WHERE {PART_OF_ROW} = {number}")

    def _find_deleted_parents(self, position: int, rule: References) -> None:
        link = self.task.plan.source.link(rule)
        gone = f"FROM {self.task.stack.live(self.task.plan.kept_name(link.parent))} WHERE _deleted"
        if link.parent.deleted and self.file["rows_read"] and self.db.execute(f"{gone} LIMIT 1").fetchall():
            self._note(f"""
                SELECT _row, {position} AS rule, {as_delivered(rule)} AS value FROM judged AS child
                SEMI JOIN ({gone}) AS parent ON {names_its_parent(self.table, link, "child", "parent")}
            """)

    def _as_versions(self, rows: str) -> str:
        """Returns SQL for the rows in the shape of the kept table. A deletion keeps only what places it."""
        fields = [field.name for field in self.task.step.output("kept").fields if field.name != "_deleted"]
        if not self._has_deletions:
            return f"(SELECT {names(fields)}, false AS _deleted FROM {rows})"
        marked = f"(SELECT *, {IS_DELETION} AS _deleted FROM {rows})"
        return self._blanked(marked, fields)

    def _blanked(self, rows: str, fields: list[str]) -> str:
        stay = {*self.merging.record, self.table.version, "_batch", "_file", "_sheet", "_row"}
        columns = (name(f) if f in stay else f"CASE WHEN NOT _deleted THEN {name(f)} END AS {name(f)}" for f in fields)
        return f"(SELECT {', '.join(columns)}, _deleted FROM {rows})"

    def _passed(self) -> str:
        return self._as_versions("(FROM judged ANTI JOIN removed USING (_row))")

    def _is_within_a_record(self, rule: Unique) -> bool:
        return any(naming and set(naming) <= set(rule.columns) for naming in (self.table.merged_by, self.table.key))

    def _may_clash_across_records(self, rule: Unique) -> bool:
        if rule.ignore_case or not self._is_within_a_record(rule):
            return True
        if set(self.table.merged_by) <= set(rule.columns):
            return False
        # A key may come in another group than before. That is rare, and quicker to rule out than to settle.
        columns = names(dict.fromkeys([*rule.columns, *self.table.merged_by]))
        earlier = f"(FROM {earlier_rows(self.task, self.table)} SEMI JOIN judged USING ({names(rule.columns)}))"
        rows = f"SELECT {columns} FROM judged WHERE NOT {IS_DELETION} UNION SELECT {columns} FROM {earlier}"
        query = f"SELECT 1 FROM ({rows}) GROUP BY {names(rule.columns)} HAVING count(*) > 1 LIMIT 1"
        return bool(self.db.execute(query).fetchall())

    def _contest(self, rule: Unique) -> tuple[Unique, Contest]:
        """Lets only the copies of one version compete.

        A row that waits for its parent takes part, since it may yet enter.
        """
        contenders = contenders_for(rule)
        if rule.among == "kept":
            contenders = "(FROM judged ANTI JOIN (FROM removed ANTI JOIN waiting USING (_row)) USING (_row))"
        contest = Contest(
            f"(FROM {contenders} WHERE NOT {IS_DELETION})",
            "(FROM judged WHERE false)",
            self.rulings.latecomers(rule),
            "_row IN (FROM waiting)" if rule.among == "kept" else None,
        )
        version = [self.table.version] if self.table.version and self.table.version not in rule.columns else []
        return replace(rule, columns=[*rule.columns, *version]), contest

    def _find_copies(self) -> None:
        uniques = {at: rule for at, rule in enumerate(self.rules) if isinstance(rule, Unique)}
        self.late.note_who_waits()
        within = [at for at, rule in uniques.items() if self._is_within_a_record(rule)]
        for position in within:
            with blaming(f"Rule {uniques[position].id} on {self.table.name}"):
                self._find_with(position)
        if within and self.late.count:
            self.late.note_who_waits()
        self._look_up_records()
        across = {at: r for at, r in uniques.items() if self._may_clash_across_records(r)}
        # Quarantining a record's newest version puts its older one back in the contest.
        while across and sum(self._find_among_records(position, rule) for position, rule in across.items()):
            pass
        for position, rule in across.items():
            if rule.review:
                self.db.execute(f"DELETE FROM pairs WHERE rule = {position}")
                self.db.execute(f"INSERT INTO pairs BY NAME {copies_to_review(self.table, rule, position)}")

    def _look_up_records(self) -> None:
        self.late.gather(self._as_versions("(FROM judged WHERE false)"))
        by, live = names(self.table.merged_by), self.task.before.live(self.kept)
        is_idle = not (self.file["rows_read"] or self.late.are_ready)
        earlier = "FROM admitted WHERE false" + (f" UNION ALL BY NAME FROM {live}" if live and not is_idle else "")
        with blaming(f"Merging {self.table.name}"):
            self.versions.look_up(f"({earlier})", f"(SELECT {by} FROM judged UNION ALL SELECT {by} FROM admitted)")

    def _place(self) -> None:
        may_repeat = bool(self.table.version) or self._has_deletions or self.late.are_ready
        with blaming(f"Merging {self.table.name}"):
            arrivals = f"(FROM {self._passed()} UNION ALL BY NAME FROM admitted)"
            self.versions.place(arrivals, QUARANTINED, may_repeat=may_repeat)

    def _newest(self) -> tuple[str, str]:
        own = f"(SELECT _row FROM {SUPERSEDED} WHERE _batch = {literal(self.task.batch)})"
        return (
            f"(FROM judged WHERE NOT {IS_DELETION} AND _row NOT IN {own})",
            f"(FROM {earlier_rows(self.task, self.table)} ANTI JOIN {SUPERSEDED} USING (_batch, _row))",
        )

    def _find_among_records(self, position: int, rule: Unique) -> int:
        """Only a record's latest version claims a value, and a record that had the value keeps it.

        Returns how many more rows are removed.
        """
        filled = " AND ".join(f"{name(column)} IS NOT NULL" for column in rule.columns)
        if not self.db.execute(f"SELECT 1 FROM judged WHERE {filled} LIMIT 1").fetchall():
            return 0  # A blank equals nothing, and the rows need not be copied to learn that.
        self._place()
        newest, surviving = self._newest()
        earlier, columns = earlier_rows(self.task, self.table), [*self.table.merged_by, *rule.columns]
        with blaming(f"Rule {rule.id} on {self.table.name}"):
            self.db.execute(f"""
                CREATE OR REPLACE TABLE claims AS FROM {newest} SEMI JOIN {contenders_for(rule)} USING (_row)
                WHERE {filled} AND _row NOT IN (SELECT _row FROM found WHERE rule = {position})
            """)
            renewed = f"(FROM {earlier} AS old SEMI JOIN claims ON {same(columns, 'old', 'claims')})"
            contenders = f"(FROM claims ANTI JOIN {renewed} AS old ON {same(columns, 'old', 'claims')})"
            contest = Contest(
                contenders, f"(FROM {surviving} UNION ALL BY NAME FROM {renewed})", self.rulings.latecomers(rule)
            )
            (before,) = one_row(self.db, "SELECT count(*) FROM removed")
            self._note(unique_findings(self.task, self.table, rule, position, contest))
        return int(one_row(self.db, "SELECT count(*) FROM removed")[0] - before)

    def _final_rows(self) -> tuple[str, str]:
        self._empty_groups()
        self._place()
        newest, surviving = self._newest()
        entering = f"(FROM {newest} ANTI JOIN removed USING (_row))"
        across = [r for r in self.rules if isinstance(r, Unique) and not set(self.table.merged_by) <= set(r.columns)]
        if self.late.turn_away(across, entering, earlier_rows(self.task, self.table)):
            self._place()
        if self._has_deletions and self.table.deleted:
            self._warn_of_deletions()
        if any(rule.action == "quarantine" for rule in self.fired()):
            self._held_back = self.versions.held_back(QUARANTINED)
        return entering, surviving

    def _striking_rules(self) -> list[int]:
        """Returns the positions of the rules whose rows say that their record is gone."""
        return [at for at, rule in enumerate(self.rules) if isinstance(rule, Exclude)]

    def _placing_columns(self) -> Sequence[str]:
        """Returns the columns without which a row names no group."""
        return self.table.merged_by[:1]

    def _empty_groups(self) -> None:
        """A group that comes again with every row struck out or erased, as a page may, has no rows now."""
        striking = [] if list(self.table.merged_by) == list(self.table.key) else self._striking_rules()
        struck, erased = literal(striking or [-1]), self.rules.index(ERASED)
        is_struck = striking and self.db.execute(f"FROM removed WHERE rule IN {struck} LIMIT 1").fetchall()
        if not (is_struck or self.file.get("erased")):
            return
        by, fields = names(self.table.merged_by), [f.name for f in self.task.step.output("kept").fields[:-1]]
        placing = self._placing_columns()
        filled = " AND ".join(f"{name(c)} IS NOT NULL" for c in (*placing, *filter(None, [self.table.version])))
        repeated = f"SELECT _row FROM found WHERE rule = {self.rules.index(ALREADY_LOADED)}"
        is_erased = f"rule = {erased} AND _row NOT IN ({repeated})"
        # Where its records have keys, the quarantined ones are spared, and need not hold up the others.
        is_out = "rule IS NOT NULL" if self.merging.within else f"rule IN {struck} IS TRUE"
        last = f"""SELECT max(_row) FILTER (rule IN {struck} OR {is_erased})
                   FROM judged LEFT JOIN removed USING (_row) WHERE {filled} GROUP BY {by}
                   HAVING bool_and({is_out}) OR (bool_and(rule IS NOT NULL) AND bool_or({is_erased}))"""
        rows = f"(SELECT *, true AS _deleted FROM judged WHERE _row IN ({last}))"
        self.late.are_ready |= bool(
            one_row(self.db, f"INSERT INTO admitted BY NAME FROM {self._blanked(rows, fields)}")[0]
        )

    def _warn_of_deletions(self) -> None:
        own = f"_batch = {literal(self.task.batch)} AND _deleted AND {IS_DELETION}"
        if not self._is_compared:  # Otherwise no delivery can have been lost.
            unknown = self.rules.index(UNKNOWN_DELETED)
            self._note(f"SELECT _row, {unknown} AS rule FROM placed WHERE {own} AND NOT _is_known")
        referring = [
            f"SELECT _row, {literal(child.name)} AS child FROM placed WHERE {own} AND _is_latest "
            f"AND EXISTS (FROM {rows} AS referring WHERE {names_its_parent(child, link, 'referring', 'placed')})"
            for child in self.task.plan.source.tables
            for link in self.task.plan.source.links(child)
            if link.rule.to == self.table.name and all(child.column(column).publish for column in link.naming)
            if set(self.table.key) <= set(self.table.merged_by)
            if (rows := self.task.before.current(self.task.plan.kept_name(child)))
        ]
        if referring:
            self._note(f"""
                SELECT _row, {self.rules.index(CHILDREN_STAY)} AS rule,
                       string_agg(DISTINCT child, ', ' ORDER BY child) AS value
                FROM ({" UNION ALL ".join(referring)}) GROUP BY _row
            """)
