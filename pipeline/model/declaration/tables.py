import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from pipeline.errors import DeclarationError, suggest
from pipeline.model.arguments import check_arguments
from pipeline.model.columns.added import completed
from pipeline.model.columns.periods import REPORT, PeriodType, first_day
from pipeline.model.columns.types import Column, Date, Integer, Number, Quantity, Timestamp
from pipeline.model.declaration.feedback import Feedback
from pipeline.model.declaration.modes import MODES
from pipeline.model.names import require_name
from pipeline.model.rules.declared import Check, Correct, LookAlike, Rule, SamePerson, Unique
from pipeline.model.rules.implied import UNKNOWN_SENDER
from pipeline.model.rules.merging import (
    FUTURE_VERSION,
    Updates,
    future_version,
)
from pipeline.sqltext import name as quoted
from pipeline.sqltext import words_in

# A facility may send CSV one month and a workbook the next, and a browser may save it as "name (1)".
SENDERS_BY_PLACE = {
    "_file": r"regexp_replace(_file, '(?i)( \(\d\d?\)| - copy)*(\.[a-z0-9]{2,8}(\.gz)?)?$', '')",
    "_sheet": "_sheet",
}


@dataclass(frozen=True)
class Relation:
    name: str
    _: KW_ONLY
    columns: Sequence[Column]
    key: Sequence[str] = ()
    also_unique: Sequence[Sequence[str]] = ()
    """Further keys, which only the contract enforces."""
    about: str = ""

    def __post_init__(self) -> None:
        require_name("table", self.name)
        if not self.columns or not all(isinstance(column, Column) for column in self.columns):
            raise DeclarationError(f"Table '{self.name}' needs columns, such as [Text('name')].")
        for name, times in Counter(column.name for column in self.columns).items():
            if times > 1:
                raise DeclarationError(f"Table '{self.name}' declares column '{name}' twice.")
        check_arguments(self, f"Table '{self.name}'")
        for name in (name for key in (self.key, *self.also_unique) for name in key):
            self.column(name, "key")

    @property
    def keys(self) -> list[Sequence[str]]:
        return [key for key in (self.key, *self.also_unique) if key]

    @property
    def checks(self) -> list[Check]:
        return [rule for rule in getattr(self, "rules", ()) if isinstance(rule, Check)]

    def column(self, name: str, used_by: str = "call") -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        hint = suggest(name, (column.name for column in self.columns))
        raise DeclarationError(f"The {used_by} names column '{name}', which '{self.name}' lacks; {hint}")


@dataclass(frozen=True, kw_only=True)
class Table(Relation):
    """Declares one delivered table: its columns, and the rules that its rows must pass."""

    rules: Sequence[Rule] = ()
    identity: Sequence[str] = ()
    """Columns that name a record in findings and reviews, for a table in which no key is enforced."""
    files: Sequence[str] = ()
    """Names that its file may have, without extension, besides the table's own. A pattern reads every match."""
    sheets: Sequence[str] = ()
    """Names or patterns of the sheets to read in a workbook. Default: the one whose header fits."""
    wide: Mapping[str, str] = field(default_factory=dict)
    """Each column of figures lists the file's headers that become its rows, such as `"Tested {sex}"`."""
    version: str | None = None
    """In mode merge, this column orders a record's versions."""
    deleted: str | None = None
    """A row that meets this condition is the deletion of its record."""
    merge_by: Sequence[str] = ()
    """In mode merge, a batch's rows replace the earlier ones with the same values in these columns, not the key."""
    updates: Updates | None = None
    sender: str | None = None
    """This says who sent a row. It is a column, `_file`, `_sheet`, or SQL over the row."""
    sender_names: str | None = None
    """This query over `layer.table` names gives each sender, and the name by which pages show it."""
    period: str | None = None
    """This column says which period a row reports on. It is a date, or a period as DHIS2 spells it."""
    period_type: PeriodType = "monthly"
    erase_by: str | None = None
    """This column names one person for `erase`, where the one declared `person` may be several people's."""
    feedback: Feedback = field(default_factory=Feedback)
    origin: Sequence[str] = ()
    """If the rows were made from another file's, these two columns have that file and row, which reports then give."""
    measure_names: str | None = None
    """This column says in words what a row measures, for the drift check."""
    optional: bool = False
    """A delivery may lack the file, which gives an empty table."""
    consults: Sequence[str] = ()
    """Other tables whose kept rows its rules may query, by `layer.table`, or another source's `source.layer.table`."""
    measures: Mapping[str, Sequence[str]] | None = None
    """Number columns whose distribution is watched, each with the columns that say what it measures.

    Default: every `Number` that is not identifying, and in a table with periods every such `Integer` too.
    """
    hold_above: float | None = None
    stage: str | None = None
    """Recorded with a finding whose rule names no stage. Default: the kept layer."""
    raw_as: str | None = None
    kept_as: str | None = None
    """`layer.table` names, where the raw or kept table is not named after this one."""
    text_as: str | None = None
    typed_as: str | None = None
    """`layer.table` names under which to store the rows that are not excluded, before and after typing."""

    def __post_init__(self) -> None:
        if all(isinstance(column, Column) for column in self.columns):
            check_arguments(self, f"Table '{self.name}'")
            object.__setattr__(self, "columns", completed(self.name, self.columns, self.wide))
        super().__post_init__()
        for qualified in filter(None, (self.raw_as, self.kept_as, self.text_as, self.typed_as)):
            layer, _, name = qualified.partition(".")
            require_name("layer", layer)
            require_name("table", name)
        if self.period and self.column(self.period, "period").name in self.identifying:
            raise DeclarationError(f"The period of '{self.name}' is named in reports, so it cannot be identifying.")
        for name in (*(() if self.is_by_period else self.merge_by), *filter(None, [self.version])):
            if not self.column(name, "version or merge_by").publish:
                raise DeclarationError(f"Table '{self.name}' merges by '{name}', which must be published.")
        if self.version and not isinstance(self.column(self.version), Date | Quantity):
            raise DeclarationError(
                f"The version of '{self.name}' is '{self.version}', which as text would put 10 before 9; "
                "declare it an Integer, a Date or a Timestamp, or compute one from it with sql=."
            )
        if (
            re.fullmatch(r"[a-z]\w*", self.sender or "")
            and self.column(str(self.sender), "sender").name in self.identifying
        ):
            raise DeclarationError(f"The sender of '{self.name}' is named in reports, so it cannot be identifying.")
        for name in self.identity:
            self.column(name, "identity")
        if self.erase_by:
            self.column(self.erase_by, "erase_by")
        named = (column.identifying_where for column in self.columns)
        for name in (name for where in named if not isinstance(where, str) for name in where):
            self.column(name, "identifying_where")
        for name in (name for measure, by in self.measured.items() for name in (measure, *by)):
            if self.column(name, "measure").identifying:
                raise DeclarationError(f"A measure cannot use '{name}', which is identifying.")
        for rule in self.rules:
            if rule.id in ("contract", "ledger", "drift", "withheld", "amended", "erased") or (
                self.sender and rule.id == "senders"
            ):
                raise DeclarationError(f"The rule id '{rule.id}' is taken by a built-in check.")
            if isinstance(rule, SamePerson | LookAlike) and not self.record_columns:
                raise DeclarationError(f"Rule {rule.id} needs a key on '{self.name}' to name the records.")
            for name in rule.named_columns:
                if not self.column(name, f"rule {rule.id}").publish and isinstance(
                    rule, Unique | SamePerson | LookAlike
                ):
                    raise DeclarationError(f"Rule {rule.id} compares '{name}', which must be published.")

    @property
    def is_by_period(self) -> bool:
        return bool(self.period) and tuple(self.merge_by) == REPORT

    @property
    def period_start(self) -> str:
        """Returns SQL over a typed row. A time is in the period of the day that was written."""
        return first_day(self.column(self.days.get(str(self.period), str(self.period))), self.period_type)

    @property
    def sender_sql(self) -> str:
        """Returns SQL over a typed row. Blanks that were typed twice make no other sender."""
        sender = self.sender or "NULL"
        sql = SENDERS_BY_PLACE.get(sender) or (quoted(sender) if self.sender and sender.isidentifier() else sender)
        return rf"nullif(trim(regexp_replace(({sql})::VARCHAR, '[\s\pZ]+', ' ', 'g')), '')"

    def all_rules(self, mode: str = "snapshot") -> list[Rule]:
        if mode not in self._rules_by_mode:
            self._rules_by_mode[mode] = self._rules_in(mode)
        return list(self._rules_by_mode[mode])

    @cached_property
    def _rules_by_mode(self) -> dict[str, list[Rule]]:
        return {}

    def _rules_in(self, mode: str) -> list[Rule]:
        if (fitted := MODES[mode].fitted(self)) is not self:
            return fitted.all_rules(mode)
        return MODES[mode].rules(self, [*self.rules, UNKNOWN_SENDER] if self.sender else self.rules)

    @cached_property
    def every_rule(self) -> list[Rule]:
        """Returns the rules that the table has in any mode."""
        rules = self.all_rules("append")
        for mode in ("merge", "periods") if self.period else ("merge",):
            known = set(map(repr, rules))
            rules += [rule for rule in self.all_rules(mode) if repr(rule) not in known]
        return rules

    @cached_property
    def days(self) -> dict[str, str]:
        """Returns, by timestamp, the column that was added for its day."""
        formulas = {column.name: column.sql for column in self.columns}
        days = {column.name: column.day_column() for column in self.columns if isinstance(column, Timestamp)}
        return {name: day.name for name, day in days.items() if formulas.get(day.name) == day.sql}

    @property
    def merged_by(self) -> Sequence[str]:
        return self.merge_by or self.record_columns

    @property
    def keeps_its_sender(self) -> bool:
        """Says whether a kept row says who sent it."""
        return self.sender in ("_file", "_sheet", *(column.name for column in self.columns if column.publish))

    def columns_behind(self, names: Sequence[str]) -> list[str]:
        """Returns the declared columns that these stand for.

        A report's sender and period are worked out from others.
        """
        if tuple(names) != REPORT:
            return list(names)
        return [c.name for c in self.columns if c.name == self.period or c.name in words_in(self.sender or "")]

    def cells_behind(self, names: Iterable[str]) -> list[Column]:
        """Returns the file's columns from which these columns are made."""
        needed = set(names)
        for column in reversed(self.columns):
            if column.name in needed:
                needed.update(*map(words_in, column.expressions))
        return [column for column in self.file_columns if column.name in needed]

    def with_headings(self, message: str, column_name: str | None) -> str:
        """Returns a finding's message for its sender, who knows the column by the heading in the template."""
        for column in self.file_columns:
            if column.name == column_name and message.startswith(f"{column.name} "):
                return column.heading + message.removeprefix(column.name)
        return message

    def left_empty_without(self, raw_names: Collection[str]) -> list[str]:
        """Returns the published columns of which a file says nothing, if it lacks those raw columns."""
        behind = {column.name: self.cells_behind([column.name]) for column in self.columns if column.publish}
        return [name for name, cells in behind.items() if cells and all(c.raw_name in raw_names for c in cells)]

    @property
    def may_be_undated(self) -> bool:
        """Its version is a time that the sender may leave out."""
        return any(c.name == self.version and isinstance(c, Date) and c.optional for c in self.columns)

    @property
    def deletion_columns(self) -> list[str]:
        """Returns all that a deletion needs, and what those are made from."""
        needed = {*self.merged_by, *words_in(self.deleted or ""), self.version}
        for column in reversed(self.columns):
            needed |= set().union(*map(words_in, column.expressions)) if column.name in needed else set()
        return [column.name for column in self.columns if column.name in needed]

    def parts_of(self, rule_id: str, parts: Collection[str | None] = ()) -> list[Rule]:
        """Returns the parts of a rule that a finding or summary names, or all if it names no declared one."""
        rules = [rule for rule in self.every_rule if rule.id == rule_id]
        if rule_id == FUTURE_VERSION and not rules:  # A form, such as FHIR, chose the version.
            rules = [rule for column in self.columns if isinstance(column, Date) for rule in future_version(column)]
        return [rule for rule in rules if rule.part in parts] or rules

    @property
    def record_columns(self) -> Sequence[str]:
        return self.key or self.identity

    @property
    def measured(self) -> Mapping[str, Sequence[str]]:
        columns = [c for c in self.columns if c.publish and c.name not in self.identifying]
        naming = (*self.record_columns, self.period, self.sender)
        counts = [c for c in columns if isinstance(c, Integer) and self.period and c.name not in naming]
        numbers = (c for c in columns if isinstance(c, Number) or c in counts)
        return {column.name: () for column in numbers} if self.measures is None else self.measures

    @property
    def file_columns(self) -> list[Column]:
        return [column for column in self.columns if column.sql is None]

    @property
    def corrected_columns(self) -> list[str]:
        return list(dict.fromkeys(c for rule in self.rules if isinstance(rule, Correct) for c in rule.set))

    def formulas(self, column: Column) -> list[str]:
        """Returns the SQL that computes, parses or corrects it."""
        corrections = (rule.set.get(column.name) for rule in self.rules if isinstance(rule, Correct))
        return [*column.expressions, *filter(None, corrections)]

    def made_from(self, column: Column) -> list[Column]:
        """Returns the columns that this one is computed or corrected from, at any remove, or whose header it reads."""
        found = {column.name}
        while more := {name for each in found for name in self._inputs.get(each, ())} - found:
            found |= more
        return [each for each in self.columns if each.name in found and each is not column]

    @cached_property
    def _inputs(self) -> dict[str, set[str]]:
        """Returns, by column, the words in its formulas and the columns that read the same header."""
        readers = defaultdict[str, set[str]](set)
        for column in self.file_columns:
            readers[column.raw_name].add(column.name)
        return {
            column.name: set[str]().union(
                *map(words_in, self.formulas(column)), () if column.sql else readers[column.raw_name]
            )
            for column in self.columns
        }

    def identifying_rows(self, column: Column) -> str:
        """Returns SQL over its columns' text, for the rows in which this one is identifying.

        Empty if there are none.
        """
        reading = (column, *(() if column.safe is True else self.made_from(column)))
        return " OR ".join(f"({sql})" for sql in dict.fromkeys(each.identifying_sql for each in reading) if sql)

    @property
    def reads_its_place(self) -> list[str]:
        """Returns those of `_file` and `_sheet` that the table's SQL reads.

        Equal cells in two parts are then two records.
        """
        formulas = (sql for column in self.columns for sql in self.formulas(column))
        words = set[str]().union(*map(words_in, formulas), *(rule.reads() for rule in self.rules))
        words |= words_in(self.sender or "")
        return [column for column in ("_file", "_sheet") if column in words]

    @cached_property
    def identifying(self) -> set[str]:
        """Names the columns that are declared identifying, and those that are made from one or read its header."""
        found = {column.name for column in self.columns if column.identifying}
        headers = {column.plain_header for column in self.file_columns if column.identifying}
        doubtful = [column for column in self.columns if column.safe is not True]
        found |= {column.name for column in doubtful if not column.sql and column.plain_header in headers}
        reads = {column.name: set().union(*map(words_in, self.formulas(column))) for column in doubtful}
        while more := {name for name, words in reads.items() if words & found} - found:
            found |= more
        return found


@dataclass(frozen=True, kw_only=True)
class Derived(Relation):
    """Declares a table that one query or function makes, from only the tables listed in `reads`."""

    layer: str
    sql: str = ""
    reads: Sequence[str]
    """Each is `layer.table`, or `source.layer.table` for what another source has published."""
    function: Callable[..., object] | None = None
    """In place of `sql`, this makes a pandas frame from one for each of `reads`, and any parameter that it names."""
    rules: Sequence[Rule] = ()
    as_json: str | None = None
    """This report file is written from a table of dotted names and values, nested by those names."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """`why` gives these reasons for a record that is not here. In each condition, `$key` is the record's id."""
    explains: str | None = None
    """`why` says in words what a row means with this SQL over the row, in which `$key` is the record's id."""
    partial: bool = False
    """Most records are not in it, so their absence needs no reason."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_name("layer", self.layer)
        if self.sql and self.function:
            raise DeclarationError(f"Table '{self.name}' takes sql= or function=, and not both.")
        if rule := next((each for each in self.rules if not isinstance(each, Check)), None):
            raise DeclarationError(
                f"Rule {rule.id} judges delivered rows; '{self.name}' is derived, and takes a Check."
            )
