"""Applies a table's rules to its raw rows.

A `Judge` types the rows, and `find` then notes each rule that fires on each row. The first rule that removes a row is
its reason. `results/writer.py` writes the kept rows, the quarantined rows and the findings from those notes.

Rules on one row apply in declared order, and see earlier corrections. Uniqueness comes after them, so that a bad copy
cannot displace a good one. Reviews are opened last, among the kept rows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import UnionType

import numpy as np
import pyarrow as pa

from pipeline.engine.database import blaming
from pipeline.engine.judging.merging.carrying import sparing
from pipeline.engine.judging.merging.lookups import Lookups
from pipeline.engine.judging.rules.duplicates import (
    Contest,
    contenders_for,
    copies_to_review,
    earlier_rows,
    overtaken_findings,
    record_key,
    same_person_pairs,
    unique_findings,
)
from pipeline.engine.judging.rules.look_alikes import look_alike_pairs
from pipeline.engine.judging.rules.look_ups import applying, not_found, with_taken
from pipeline.engine.judging.rules.references import reference_findings
from pipeline.engine.judging.rules.reviews import open_reviews
from pipeline.engine.judging.rules.row_rules import column_of, columns_of, row_findings, with_row_rules
from pipeline.engine.judging.rules.rulings import Rulings
from pipeline.engine.judging.values.spellings import Spelling, find_spellings
from pipeline.engine.judging.values.typed import delivered_as, raw_rows, text_rows, typed_rows, with_report
from pipeline.engine.judging.values.verbatim import verbatim_columns
from pipeline.engine.parquet_files import stream_to_parquet
from pipeline.engine.task import Task
from pipeline.errors import StepError
from pipeline.model.columns.types import Date
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, odd_rows
from pipeline.model.facts.places import PART_OF_ROW, part_in
from pipeline.model.facts.steps import LedgerLine, Waiting
from pipeline.model.rules.declared import (
    Correct,
    LookAlike,
    LookUp,
    References,
    Review,
    RowRule,
    Rule,
    SamePerson,
    Unique,
)
from pipeline.model.rules.implied import (
    ALREADY_LOADED,
    ERASED,
    INVALID,
    MALFORMED,
    ODD_ROWS,
    REPLACED,
    UNKNOWN_SENDER,
    UNREADABLE_PART,
    WITHHELD,
    Occasional,
    ParentRemoved,
    amended,
)
from pipeline.sqltext import literal, names, parquet

WORKING_TABLES = """
    CREATE TABLE found (
        _row BIGINT, rule INTEGER, value VARCHAR, new_value VARCHAR, other_batch VARCHAR, other_row BIGINT,
        topic VARCHAR, decision VARCHAR, overruled BOOLEAN DEFAULT false
    );
    CREATE TABLE pairs (
        _row BIGINT, rule INTEGER, record_key VARCHAR, other_key VARCHAR, other_batch VARCHAR,
        other_row BIGINT, agrees VARCHAR, differs VARCHAR, confidence DOUBLE, topic VARCHAR
    );
    CREATE VIEW removed AS
        SELECT _row, min(rule) AS rule, arg_min(action, rule) AS action
        FROM found JOIN rules USING (rule) WHERE action IN ('quarantine', 'exclude') AND NOT overruled GROUP BY _row;
"""

TYPED = ".typed.tmp"
"""Typed rows are copied to a file with this ending. In memory, a wide table would take many times the space."""
SMALL_BYTES = 2**25
NOT_EXCLUDED = "judged ANTI JOIN (FROM removed WHERE action = 'exclude') USING (_row)"


class Judge:
    """Judges a table whose rows replace no earlier ones. The judges in `merging` extend it."""

    kept_deletions = 0

    def __init__(self, task: Task, table: Table, file: FileFacts) -> None:
        """Types the table's raw rows. `file` is what the reader noted about its file."""
        self.task = task
        self.table = table
        self.rules = table.all_rules(task.plan.mode)
        self.raw = raw_rows(task.inputs[task.plan.raw_name(table)], file)
        self.file = file
        self.verbatim: dict[str, str] = {}
        """No rule changed these kept columns, so each is copied from the raw column that is named here."""
        for consulted in (name for name in table.consults if name not in task.step.foreign):
            task.show(consulted, task.as_seen(consulted))
        task.show_foreign()
        self.rulings = Rulings(task, table, self.raw, file)
        self.look_ups = applying(self.rules, table, file)
        texts = text_rows(table, self.raw, file, self.rulings.new_texts())
        self._texts, self._taken = with_taken(task, self.look_ups, texts, self.rulings.new_texts())
        odd = odd_rows(file)
        self.spellings = find_spellings(
            task.connection,
            f"(FROM {texts} WHERE _row NOT IN (SELECT unnest({literal(odd)})))" if odd else texts,
            table,
            task.settings,
            file,
            self.rulings.new_texts(),
            task.around.spellings.get(table.name),
        )
        self.carried: Sequence[str] = ()
        """In these columns, which the file lacks, rows keep their published values."""
        self._is_small = file["rows_read"] * max(file.get("row_bytes", 0), 30 * len(table.columns)) < SMALL_BYTES
        """A small table is kept in memory, since planning how to type it takes each query longer than a copy does."""
        self._type_rows()

    def find(self, already_loaded: Mapping[int, str]) -> None:
        """Fills the tables `found` and `pairs`. `already_loaded` names, by part, the batch that has read it before."""
        self._describe_rules()
        self.task.connection.execute(WORKING_TABLES)
        self._find_in_rows()
        self._find_erased_rows()
        self._find_loaded_parts(already_loaded)
        self._find_odd_rows()
        self._find_unreadable_parts()
        self._find_malformed_lines()
        self._find_unknown_senders()
        self._find_references()
        self._apply_decisions()
        self._find_copies()
        self._find_replaced_rows()  # After the copies, so that those of a replaced row stay in quarantine.
        entering, surviving = self._final_rows()
        self._find_reviews(entering, surviving)
        self._drop_findings_of_erased_rows()
        self._drop_needless_findings()

    # The steps of `find`, in order.

    def _describe_rules(self) -> None:
        text = dict.fromkeys(("id", "action", "stage", "column_name", "message", "rule_part", "reads"), pa.string())
        described = [
            {
                "rule": position,
                "id": rule.id,
                "action": rule.action,
                "stage": rule.stage or self.table.stage or self.task.plan.source.kept_layer,
                "column_name": ", ".join(columns_of(self.table, rule)) or None,
                "message": rule.sentence,
                "rule_part": rule.part,
                "reads": self.type_read_by(rule),
            }
            for position, rule in enumerate(self.rules)
        ]
        self.task.connection.register("rules", pa.Table.from_pylist(described, pa.schema({"rule": pa.int32()} | text)))

    def _find_in_rows(self) -> None:
        try:
            self._apply_row_rules(len(self.rules), f"The rules on {self.table.name}")
        except StepError:
            # One scan judged them all, so add them one at a time to name the culprit.
            self._apply_row_rules(0, f"A computed column of {self.table.name}")
            for position, rule in enumerate(self.rules):
                if isinstance(rule, RowRule):
                    self._apply_row_rules(position + 1, f"Rule {rule.id} on {self.table.name}")
            raise
        self._view_judged(self.fired())

    def _find_erased_rows(self) -> None:
        self._note_rows(ERASED, self.file.get("erased", []))

    def _find_loaded_parts(self, already_loaded: Mapping[int, str]) -> None:
        if already_loaded:
            self._note(f"""
                SELECT _row, {self.rules.index(ALREADY_LOADED)} AS rule,
                       {literal(already_loaded)}[{PART_OF_ROW}] AS other_batch
                FROM {self.raw} WHERE other_batch IS NOT NULL
            """)

    def _find_odd_rows(self) -> None:
        """Notes the rows that the reader took for something other than a record, such as a repeated header."""
        for rule in ODD_ROWS:
            self._note_rows(rule, self.file.get("oddities", {}).get(rule.oddity, []))

    def _find_unreadable_parts(self) -> None:
        if doubts := list(self.spellings.doubts):
            position = self.rules.index(UNREADABLE_PART)
            self._note(f"SELECT _row, {position} AS rule FROM {self.raw} WHERE {PART_OF_ROW} IN {literal(doubts)}")

    def _find_malformed_lines(self) -> None:
        mended = [0, *(ruling.row for ruling in self.rulings.all if ruling.effect.does == "amend")]
        self._note(f"""
            SELECT _row, {self.rules.index(MALFORMED)} AS rule FROM {self.raw}
            WHERE _line IS NOT NULL AND NOT list_contains({literal(mended)}, _row)
        """)

    def _find_unknown_senders(self) -> None:
        if self.table.sender and (listed := self.task.settings.of(self.table).listed_senders):
            with blaming(f"The sender of {self.table.name}"):
                self._note(f"""
                    SELECT _row, {self.rules.index(UNKNOWN_SENDER)} AS rule, sender AS value
                    FROM (SELECT _row, {self.task.fill(self.table.sender_sql)} AS sender FROM judged)
                    WHERE upper(sender) NOT IN (SELECT upper(unnest({literal(listed)})))
                """)

    def _find_references(self) -> None:
        self._find_across_rows(References | ParentRemoved | LookUp)

    def _apply_decisions(self) -> None:
        if self.rulings.all:
            self._overrule_findings()
            self._note_withheld_rows()
            self._note_amended_cells()
        self.rulings.note_releases()

    def _find_copies(self) -> None:
        self._find_across_rows(Unique)

    def _find_replaced_rows(self) -> None:
        if replaced := {each.row: each for each in self.task.around.replaced}:
            batches = literal({row: each.by_batch for row, each in replaced.items()})
            rows = literal({row: each.by_row for row, each in replaced.items()})
            self._note(f"""
                SELECT _row, {self.rules.index(REPLACED)} AS rule, {batches}[_row] AS other_batch,
                       {rows}[_row] AS other_row
                FROM unnest({literal(list(replaced))}) AS replaced(_row)
            """)

    def _final_rows(self) -> tuple[str, str]:
        """Returns SQL for this batch's rows that readers get, and for the earlier rows that they keep."""
        return "(FROM judged ANTI JOIN removed USING (_row))", earlier_rows(self.task, self.table)

    def _find_reviews(self, entering: str, surviving: str) -> None:
        """Finds, among the rows that readers will have, those that a person should look at."""
        if any(isinstance(rule, SamePerson | LookAlike | Review) for rule in self.rules):
            self.task.connection.execute(
                f"CREATE VIEW entering AS FROM {entering}; CREATE VIEW surviving AS FROM {surviving}"
            )
            self._find_across_rows(SamePerson | LookAlike | Review)
        if any(rule.opens_reviews for rule in self.rules):
            open_reviews(self.task, self.table, accepted=self.rulings.accepted)

    def _drop_findings_of_erased_rows(self) -> None:
        if self.file.get("erased"):
            at = self.rules.index(ERASED)
            self.task.connection.execute(
                f"DELETE FROM found WHERE rule <> {at} AND _row IN (SELECT _row FROM found WHERE rule = {at})"
            )

    def _drop_needless_findings(self) -> None:
        """An excluded row is not data, and a correction or review is of no use to a row that is not kept."""
        actions = {rule.action for rule in self.fired()}
        if "exclude" not in actions and ("quarantine" not in actions or actions.isdisjoint(("correct", "review"))):
            return
        self.task.connection.execute("""
            DELETE FROM found WHERE rowid IN (
                SELECT found.rowid FROM found JOIN rules USING (rule) LEFT JOIN removed USING (_row)
                WHERE decision IS NULL AND CASE removed.action
                    WHEN 'exclude' THEN rules.action <> 'exclude'
                    WHEN 'quarantine' THEN rules.action IN ('correct', 'review')
                END
            )
        """)

    # How those steps do their work.

    def _type_rows(self) -> None:
        task, table, spellings = self.task, self.table, self.spellings.columns
        self.typed = typed_rows(table, self._texts, spellings, task.parameters, self.carried)
        # Typing is repeated by each query over the rows, which is cheaper than a copy unless dates need parsing.
        is_joined = self.carried or self._taken
        ordered = f"FROM {self.typed} ORDER BY _row" if is_joined else f"FROM {self.typed}"
        parses_dates = any(not s.plain and isinstance(table.column(c), Date) for c, s in spellings.items())
        with blaming(f"A computed column of {table.name}"):
            if self._is_small:
                task.connection.execute(f"CREATE OR REPLACE TABLE typed_rows AS {ordered}")
                self.typed = "(FROM typed_rows)"
            elif is_joined or parses_dates:
                copy = task.folder / f"{len(self.carried)}{TYPED}"
                stream_to_parquet(task.connection, ordered, copy, 20 * len(table.columns))
                self.typed = parquet(copy)

    def _apply_row_rules(self, count: int, what: str) -> None:
        rules = [_where_it_can_fire(rule, self.spellings.columns) for rule in self.rules[:count]]
        with blaming(what):
            applied = [sparing(rule, self.table, self.carried) for rule in rules]
            rows = with_row_rules(self.typed, self.table, applied, self.task.parameters, self.rulings.rejected())
            self._flagged = rows
            if findings := row_findings(rows, self.table, rules, self.task.parameters):
                self._note(findings)
            else:
                self.task.connection.execute(f"DESCRIBE FROM {rows}")

    def _view_judged(self, fired: Sequence[Rule]) -> None:
        """DuckDB would run a rule's subquery in every later scan, needed or not, so only these corrections stay."""
        corrections = [sparing(rule, self.table, self.carried) for rule in fired if isinstance(rule, Correct)]
        rows = with_row_rules(self.typed, self.table, corrections, self.task.parameters, self.rulings.rejected())
        rows = with_report(self.table, rows, self.task.parameters)
        is_copied = self._is_small and rows != "(FROM typed_rows)"
        with blaming(f"A column of {self.table.name}"):
            self.task.connection.execute(f"CREATE {'TABLE' if is_copied else 'VIEW'} judged AS FROM {rows}")
        changed = [*self.rulings.amendments(), *self.carried, *self._taken]
        self.verbatim = verbatim_columns(self.table, self.file, fired, changed)

    def _overrule_findings(self) -> None:
        """A rule that a person overruled leaves a warning, which names the decision."""
        self.task.connection.execute("""
            UPDATE found SET overruled = true, decision = ruled.decision, new_value = NULL FROM ruled, rules
            WHERE found._row = ruled._row AND found.rule = rules.rule AND rules.id = ruled.rule_id
              AND (does = 'waive' AND action IN ('quarantine', 'exclude') OR does = 'reject' AND action = 'correct')
        """)
        if any(ruling.effect.does == "dismiss" for ruling in self.rulings.all):
            self.task.connection.execute("""
                UPDATE found SET decision = ruled.decision FROM ruled, rules
                WHERE found._row = ruled._row AND found.rule = rules.rule AND rules.id = ruled.rule_id
                  AND does = 'dismiss' AND action IN ('warn', 'exclude')
            """)

    def _note_withheld_rows(self) -> None:
        withheld = self.rules.index(WITHHELD)
        self._note(f"SELECT DISTINCT ON (_row) _row, {withheld} AS rule, decision FROM ruled WHERE does = 'withhold'")

    def _note_amended_cells(self) -> None:
        amendments = self.rulings.amendments()
        for column in self.table.file_columns:
            if rows := amendments.get(column.name):
                new = literal({row: ruling.effect.values[column.name] for row, ruling in rows.items()})
                decisions = literal({row: ruling.decision for row, ruling in rows.items()})
                self._note(f"""
                    SELECT _row, {self.rules.index(amended(column.name))} AS rule, {decisions}[_row] AS decision,
                           {delivered_as(column, self.file)} AS value, nullif({new}[_row], '') AS new_value
                    FROM {self.raw} WHERE _row IN {literal(list(rows))}
                """)

    def _find_across_rows(self, kind: type | UnionType) -> None:
        for position, rule in enumerate(self.rules):
            if isinstance(rule, kind):
                with blaming(f"Rule {rule.id} on {self.table.name}"):
                    self._find_with(position)

    def _find_with(self, position: int) -> None:
        task, table, pairs = self.task, self.table, None
        match rule := self.rules[position]:
            case References() | ParentRemoved():
                self._note(reference_findings(task, table, rule, position))
            case LookUp() if position in self.look_ups:
                self._note(not_found(task, rule, position))
            case Unique():
                compared, contest = self._contest(rule)
                self._note(unique_findings(task, table, compared, position, contest))
                if task.around.releases:
                    self._note(overtaken_findings(task, table, rule, position))
                pairs = copies_to_review(table, rule, position) if rule.review else None
            case SamePerson():
                pairs = same_person_pairs(table, rule, position)
            case LookAlike() if task.settings.look_alikes:
                pairs = look_alike_pairs(task, table, rule, position)
            case Review():
                pairs = f"""SELECT _row, {position} AS rule, {record_key(table)} AS record_key
                            FROM {self._flagged} SEMI JOIN entering USING (_row) WHERE _hit_{position}"""
        if pairs:
            task.connection.execute(f"INSERT INTO pairs BY NAME {pairs}")

    def _contest(self, rule: Unique) -> tuple[Unique, Contest]:
        return rule, Contest(contenders_for(rule), earlier_rows(self.task, self.table), self.rulings.latecomers(rule))

    def _note(self, findings: str) -> None:
        self.task.connection.execute(f"INSERT INTO found BY NAME {findings}")

    def _note_rows(self, rule: Rule, rows: Sequence[int]) -> None:
        if rows:
            self._note(f"SELECT unnest({literal(rows)}) AS _row, {self.rules.index(rule)} AS rule")

    # What the writer and the ledger ask. A mode's judge answers most of these in its own way.

    def fired(self) -> list[Rule]:
        """Returns the rules that have found something so far."""
        found = self.task.connection.execute("SELECT rule FROM found").fetchnumpy()["rule"]
        return [self.rules[position] for position in np.unique(found)]

    def type_read_by(self, rule: Rule) -> str | None:
        """Returns the type that a rule on unreadable values expects, so that its message can say why."""
        column = column_of(self.table, rule) if rule.id == INVALID else None
        return self.table.column(column).sql_type if column else None

    def reads_a_file_once(self) -> bool:
        """Says whether the rows of a file that an earlier batch has read are excluded."""
        return True

    def queries(self) -> dict[str, Callable[[], str | None]]:
        """Returns, by role, the queries that depend on the mode. The writer takes the removed rows out of `kept`."""
        columns = names(field.name for field in self.task.step.output("kept").fields)
        return {"kept": lambda: f"SELECT {columns} FROM judged", "sought": lambda: self._lookups().query()}

    def _lookups(self) -> Lookups:
        return Lookups(self.task, self.table, self.rules, self.look_ups.values())

    def complete(self, line: LedgerLine) -> None:
        """Adds the mode's own counts to the ledger's line, from the written files."""

    @staticmethod
    def complete_without_rows(line: LedgerLine) -> None:
        """Adds the mode's own counts to the ledger's line of a table that was not delivered."""

    @staticmethod
    def awaited_without_rows(task: Task, table: Table, file: FileFacts) -> list[References]:
        """Returns the references whose new parents would give work to a table that was not delivered."""
        return []

    def imbalances(self, line: LedgerLine) -> list[str]:
        """Says where the mode's own counts disagree with the ledger's."""
        return []

    def records(self) -> str:
        """Returns SQL for the written kept rows that are no deletions."""
        return parquet(self.task.target("kept"))

    def notes_on_the_origin(self) -> Iterable[str]:
        """Says whether the table has every row of the origin that a fetch compared it with."""
        return ()

    def waiting(self) -> dict[str, Waiting]:
        """Counts, by the parent's table, the rows that only wait for their parent."""
        return {}

    def could_not_replace(self) -> dict[str, int]:
        last = [at for at, rule in enumerate(self.rules) if isinstance(rule, Unique) and rule.keep == "last"]
        query = f"""SELECT id, count(*) FROM found JOIN rules USING (rule) JOIN removed USING (_row, rule)
                    WHERE rule IN {literal(last)} AND other_batch <> {literal(self.task.batch)} GROUP BY id"""
        return dict(self.task.connection.execute(query).fetchall()) if last and self.task.around.earlier else {}


def _where_it_can_fire(rule: Rule, spellings: Mapping[str, Spelling]) -> Rule:
    if not isinstance(rule, Occasional):
        return rule
    trait = getattr(spellings.get(str(rule.column)), rule.trait, None)
    if not trait:
        return Rule(rule.id)
    # Quoted, since a bare _row in a rule is the row's number, and not its id.
    part = part_in('"_row"')
    return rule if trait is True else replace(rule, when=f"{rule.when} AND {part} IN {literal(trait)}")
