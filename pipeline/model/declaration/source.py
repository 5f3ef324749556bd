from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Literal

from pipeline.errors import DeclarationError, UsageError, suggest
from pipeline.model.arguments import check_arguments
from pipeline.model.columns.periods import PeriodType
from pipeline.model.declaration.feeds import Exporter, Form, Intake
from pipeline.model.declaration.links import Link, paired
from pipeline.model.declaration.modes import MODES, Mode
from pipeline.model.declaration.people import People
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.names import require_name
from pipeline.model.rules.damage import Damage
from pipeline.model.rules.declared import References, Rule, Warn
from pipeline.sqltext import parameters_in, words_in

DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class Parameter:
    """Declares a limit or code list. SQL reads it as `$name`, and settings can change it."""

    default: bool | int | float | str | Path | Sequence[str] | Mapping[str, str]
    about: str = ""


@dataclass(frozen=True)
class CodeList(Parameter):
    """Declares a list of codes, or a FHIR ValueSet or CSV file that has them. A path starts from the home."""

    default: Sequence[str] | str | Path


@dataclass(frozen=True)
class Sample:
    """Makes synthetic deliveries: `write(folder, size, seed, as_of)`."""

    write: Callable[[Path, int, int, date], object]
    size: int
    unit: str
    flawless: bool = False
    """It makes no defects of its own, so the demo adds the drill's."""
    home_files: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    """A generated delivery can be read only if the home has these files, and it is run with these settings."""
    write_night: Callable[[Path, int, int, date, int], object] | None = None
    """It takes the full load's arguments and a night's number, and writes what changed on that night."""
    write_earlier: Callable[[Path, int, int, date, date], object] | None = None
    """It takes the delivery's arguments and an earlier day, and writes the snapshot of that day."""
    formats: Mapping[str, Callable[[Path, date], object]] = field(default_factory=dict)
    """Each rewrites, in the format that it is named for, a folder that was written for that day."""
    remark: str = ""
    """The demo prints the rows of this query on what is published, each of which is a sentence."""


@dataclass(frozen=True)
class Variants:
    """Declares that a source's columns and rules come from a file in the home, which a parameter chooses.

    Each variant's batches are judged against each other only.
    """

    setting: str
    names: Callable[[Path], list[str]]
    load: Callable[[Path, str], "Source"]
    add: Callable[[Path, str, bytes], None] | None = None
    """Saves a new variant's file under a name, or refuses it."""


@dataclass(frozen=True)
class Indicators:
    """Declares that a derived table can be sent to DHIS2.

    It has a row per facility and period, and a column per figure.
    """

    table: str
    facility: str = "facility"
    period: str = "period"
    org_unit: str | None = None
    """This column has the facility's DHIS2 id, which is used where the settings give none."""
    period_type: PeriodType = "monthly"
    """Where `period` is a date, it lies in a period of this length."""
    shares: Sequence[str] = ()
    """These figures lie between 0 and 1, and pages show them as percentages."""
    follow_up_days: Mapping[str, int] = field(default_factory=dict)
    """A cohort's figure can still change for this long after its period. Pages mark it until then."""


@dataclass(frozen=True)
class Headline:
    """Declares a part of the batch report, as SQL over `layer.table` names. Its labels are masked like any value.

    One row becomes tiles, titled by the column names. With `bars`, each row is a label and then numbers.
    """

    title: str
    sql: str
    bars: bool = False


@dataclass(frozen=True)
class Follows:
    """Names another source, each of whose published batches is a delivery to this one."""

    source: str
    tables: Sequence[str]
    """The source reads these `layer.table` names of the other."""
    ids: Sequence[str] = ()
    """These own columns hold the other source's id of a person. The first that a row fills counts."""


@dataclass(frozen=True)
class Source:
    name: str
    _: KW_ONLY
    tables: Sequence[Table]
    derived: Sequence[Derived] = ()
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    about: str = ""
    raw_layer: str = "raw"
    kept_layer: str = "clean"
    mode: Mode = "snapshot"
    hold_above: float = 0.10
    date_order: DateOrder | None = None
    drill: Sequence[Damage] = ()
    sample: Sample | None = None
    indicators: Indicators | None = None
    headlines: Sequence[Headline] = ()
    look_alikes: bool = True
    """`LookAlike` rules apply if this is set, unless the setting says otherwise."""
    uploads: bool = False
    """People upload its files by hand. Each is a batch of its own, and gets a report for whoever sent it."""
    variants: Variants | None = None
    intake: Intake | None = None
    """Makes the raw tables, where a delivery is not one file per table."""
    forms: Sequence[Form] = ()
    follows: Follows | None = None
    others: Mapping[str, "Source"] = field(default_factory=dict, repr=False, compare=False)
    """The source reads the published tables of these. Loading it from a home fills this in."""
    exporters: Mapping[str, Exporter] = field(default_factory=dict)
    """Formats of its own. Each is a sink by default."""
    forget: Callable[[Path], None] | None = None
    """Takes whoever has been erased out of the files that it keeps in the home, besides its batches."""
    joined_by: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """In these columns of a list of people, the sender gives the keys of the same person's other records."""

    def __post_init__(self) -> None:
        require_name("source", self.name)
        check_arguments(self, f"Source '{self.name}'")
        require_name("layer", self.raw_layer)
        require_name("layer", self.kept_layer)
        if not self.tables:
            raise DeclarationError(f"Source '{self.name}' declares no table.")
        for table in self.tables:
            for rule in table.rules:
                if isinstance(rule, References) and not rule.is_foreign:
                    self._check_reference(table, rule)
                self._check_parameters(f"Rule {rule.id}", *rule.expressions)
            self._check_parameters(
                f"Table '{table.name}'",
                table.deleted or "",
                table.sender or "",
                *(sql for c in table.columns for sql in c.expressions),
            )
            self._check_sender(table)
        for derived in self.derived:
            self._check_parameters(f"Table '{derived.name}'", derived.sql)
            self._check_parameters(
                f"Table '{derived.name}'", *(s.replace("$key", "") for s in derived.left_out.values())
            )
        for check in (check for relation in (*self.tables, *self.derived) for check in relation.checks):
            self._check_parameters(f"Check {check.id}", check.sql.replace("$batch", ""))
        for headline in self.headlines:
            self._check_parameters(f"Headline '{headline.title}'", headline.sql)

    @cached_property
    def people(self) -> People:
        return People(self)

    def table(self, name: str) -> Table:
        for table in self.tables:
            if table.name == name:
                return table
        hint = suggest(name, (table.name for table in self.tables))
        raise UsageError(f"Source '{self.name}' has no table '{name}'; {hint}")

    def link(self, rule: References) -> Link:
        return Link(rule, parent := self.table(rule.to), paired(rule, parent))

    def links(self, table: Table) -> list[Link]:
        """Returns a table's references to this source's other tables."""
        return [self.link(rule) for rule in table.rules if isinstance(rule, References) and not rule.is_foreign]

    def referred_to(self, rule: References) -> Table | Derived | None:
        """Returns the table that a rule refers to, or None if the source that declares it is not loaded."""
        if not rule.is_foreign:
            return self.table(rule.to)
        name, qualified = rule.to.split(".", 1)
        if not (other := self.others.get(name)):
            return None
        known: dict[str, Table | Derived] = {t.kept_as or f"{other.kept_layer}.{t.name}": t for t in other.tables}
        known |= {f"{derived.layer}.{derived.name}": derived for derived in other.derived}
        if qualified not in known:
            raise DeclarationError(
                f"Rule {rule.id} needs a kept or derived table of {name}; {suggest(qualified, known)}"
            )
        return known[qualified]

    def in_form(self, form: str | None, mode: Mode) -> "Source":
        """Returns the source as it judges a delivery in that one of its forms."""
        chosen = next((each for each in self.forms if each.name == form), None)
        return MODES[mode].in_form(self, chosen) if chosen else self

    def scope(self, overrides: Mapping[str, str]) -> str:
        return overrides.get(self.variants.setting, "") if self.variants else ""

    def _check_reference(self, table: Table, rule: References) -> None:
        parents = {other.name: other for other in self.tables if other is not table}
        if rule.to not in parents:
            raise DeclarationError(f"Rule {rule.id} refers to table '{rule.to}'; {suggest(rule.to, parents)}")
        self.link(rule)

    def _check_sender(self, table: Table) -> None:
        words = words_in(table.sender or "")
        for other in (other for other in self.tables if other is not table):
            is_read = (other.kept_as or other.name).rpartition(".")[2] in words
            if is_read and (column := min(other.identifying & words - table.identifying, default=None)):
                raise DeclarationError(
                    f"The sender of '{table.name}' is named in reports, and reads {other.name}.{column}, which is "
                    "identifying; use a column that is not."
                )

    def _check_parameters(self, owner: str, *expressions: str) -> None:
        known = {"as_of", *self.parameters}
        if unknown := min(set().union(*map(parameters_in, expressions)) - known, default=None):
            raise DeclarationError(f"{owner} reads ${unknown}, which is no parameter; {suggest(unknown, known)}")


@dataclass(frozen=True)
class AddRules:
    """More rules for a table of another source. They apply after its own."""

    source: str
    table: str
    rules: Sequence[Rule]
    _: KW_ONLY
    parameters: Mapping[str, Parameter] = field(default_factory=dict)

    def applied_to(self, source: Source) -> Source:
        rules, variants = self.rules, source.variants
        if variants:
            # Only a variant has the columns that the rules read; the source itself needs just their checks.
            load = variants.load
            variants = replace(variants, load=lambda home, name: self.applied_to(load(home, name)))
            rules = [Warn(rule.id, "false", says=rule.sentence) for rule in rules]
        target = source.table(self.table)
        tables = [replace(t, rules=[*t.rules, *rules]) if t is target else t for t in source.tables]
        return replace(source, tables=tables, parameters={**source.parameters, **self.parameters}, variants=variants)
