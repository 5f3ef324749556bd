"""What is known about each column of each table that a source writes. It follows the data from table to table."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.engine.merge_plan import fullest_plan
from pipeline.engine.plan import Output, Step
from pipeline.engine.privacy.references import with_identifying_references
from pipeline.engine.sql_structure import lineages, tables_in
from pipeline.engine.sql_structure.facts import Lineage
from pipeline.model.columns.types import Boolean, Column, Date, Integer, Number, Text, Treatment
from pipeline.model.declaration.ids import is_id
from pipeline.model.declaration.people import birth_columns, dated_record
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.privacy.masking import ANYTHING, MANY_PEOPLE, Safety, safety_of, safety_of_senders
from pipeline.sqltext import name as quoted
from pipeline.sqltext import parameters_in, with_columns_as, words_in

IDS = ("person", "pseudonym")
IDENTIFYING = "it is identifying"
FREE_TEXT = "it is free text, unless it is declared safe"
DELIVERY = "it leads back to the delivery"
DATED = "it is worked out from a true date, and could give the offset away"
SYSTEM_TIME = "it dates the export or the sender's system, and would give the offset away"
_OF_THE_SYSTEM = re.compile(
    r"(^|_)(last_)?(updated?|modified|edited|changed|created|export(ed)?|extract(ed|ion)?|loaded|sync(ed)?|migrated"
    r"|submission_?date|submission_time)(_at|_on|_date|_time|_timestamp)?$"
)
AN_ID = r"\S*[0-9]\S*|\S{1,2}"
"""A word without a digit could be a name."""
_PLACES = ("batch", "file", "sheet", "row")
_PLACE_IN_THE_DELIVERY = (*_PLACES, *(f"other_{each}" for each in _PLACES), "row_number", "decision_id", "review_id")


@dataclass(frozen=True)
class SourceColumn:
    """Names the column in which to count how many people share a text."""

    table: str
    column: str
    person: str | None
    identifying_rows: str = ""
    stored_as: Mapping[str, str] = field(default_factory=dict)
    """Each piece of SQL over the declared columns has this name in the stored table."""

    def personal(self, present: Collection[str]) -> str:
        """Returns SQL for the rows in which it is identifying."""
        texts = {
            column: f"nullif(trim({quoted(stored)}::VARCHAR), '')" if stored in present else "NULL::VARCHAR"
            for column, stored in self.stored_as.items()
        }
        return with_columns_as(self.identifying_rows, texts)

    def hidden(self, rows: str, present: Collection[str]) -> str | None:
        """Returns a query for its values in those rows, as text. A copy has lost the columns that tell them."""
        if not self.identifying_rows or self.column not in present:
            return None
        return f"SELECT DISTINCT {quoted(self.column)}::VARCHAR FROM {rows} WHERE {self.personal(present)}"

    def common(self, rows: str, present: Collection[str]) -> str | None:
        """Returns a query for the texts that many people share."""
        if self.column not in present or self.column == self.person:
            return None
        people = f"DISTINCT {quoted(self.person)}" if self.person and self.person in present else "*"
        return f"""SELECT {quoted(self.column)}::VARCHAR FROM {rows}
                   WHERE ({self.personal(present) or "false"}) IS NOT TRUE
                   GROUP BY 1 HAVING count({people}) >= {MANY_PEOPLE}"""


@dataclass(frozen=True)
class Trait:
    identifying: bool = False
    form: str = ANYTHING
    """Values of this form name nobody."""
    treatment: Treatment = "keep"
    why_omitted: str = ""
    origin: SourceColumn | None = None
    is_dated: bool = False
    is_aggregate: bool = False
    made_from: Sequence[str] = ()
    """The column is hidden together with these columns of free text in its own table."""
    may_be_an_id: bool = False
    """It is a number that was made from free text, here or in a table before."""
    space: str = ""
    """An id belongs to this id space."""

    @property
    def safety(self) -> Safety:
        """Ids are published whatever their form, but not shown."""
        return Safety(self.identifying, "" if self.form == AN_ID else self.form)


def _omitted(why: str, trait: Trait | None = None) -> Trait:
    return replace(trait or Trait(), treatment="omit", why_omitted=why)


_UNKNOWN = _omitted(IDENTIFYING, Trait(identifying=True, form=""))


class Traits:
    def __init__(self, source: Source) -> None:
        self._source, self._people = with_identifying_references(source), source.people
        self._plan = fullest_plan(self._source)
        self._known: dict[str, dict[str, Trait]] = {}

    def of(self, table: str) -> dict[str, Trait]:
        """Returns the traits of a `layer.table` by column. What the source does not declare is absent."""
        if table.count(".") == 2:
            source, name = table.split(".", 1)
            return Traits(self._source.others[source]).of(name) if source in self._source.others else {"": _UNKNOWN}
        if table not in self._known and (step := self._plan.writer.get(table)):
            self._known[table] = self._of(step, next(output for output in step.outputs if output.name == table))
        return self._known.get(table, {})

    def of_query(self, sql: str, types: Sequence[str]) -> list[Trait]:
        """Returns the trait of each column of a check's or a headline's query, given their SQL types."""
        named = [table for table in tables_in(sql) if self.of(table)]
        traced = lineages(sql, {table: self.of(table) for table in named}, range(len(types)))
        kinds = {"DATE": Date, "BOOLEAN": Boolean}
        columns = (
            Number if re.match(r"U?[A-Z]*INT(EGER)?$|DOUBLE|FLOAT|DECIMAL", t) else kinds.get(t, Text) for t in types
        )
        return [self._made(kind("any"), lineage) for kind, lineage in zip(columns, traced, strict=True)]

    def _inputs(self, lineage: Lineage) -> list[Trait]:
        return [self.of(table)[column] for table, column in sorted(set(lineage.inputs))]

    def _of(self, step: Step, output: Output) -> dict[str, Trait]:
        if step.check:
            return {}
        if isinstance(subject := step.subject, Derived):
            return self._derived(subject, output.name)
        traits = {each.name: _omitted(DELIVERY) for each in output.shown_as or output.fields}
        if output.role in ("findings", "reviews"):
            known = self._audit(subject, traits, kept=output.role == "reviews")
        elif output.as_delivered:
            known = self._delivered(subject, output.name)
        else:
            known = self._typed(subject, output.name, kept=output.role in ("kept", "history"))
            since = (
                replace(known[subject.version], origin=None)
                if subject.version
                else Trait(treatment="shift", is_dated=True)
            )
            known |= {"_change": Trait(), "_version": Trait(), "_valid_from": since, "_valid_to": since}
            safety = safety_of_senders(subject)
            known["_sender"] = _omitted(DELIVERY, Trait(safety.identifying, safety.form))
        return {name: known.get(name, trait) for name, trait in traits.items()}

    def _delivered(self, table: Table, qualified: str) -> dict[str, Trait]:
        def stored(name: str) -> str:
            return name if table.column(name).sql else table.column(name).raw_name

        person, stored_as = self._people.counted_by(table), {c.name: stored(c.name) for c in table.columns}
        traits = dict.fromkeys(("_line", "_amended"), _omitted(IDENTIFYING, Trait(identifying=True)))
        for column in table.columns:
            safety, name = safety_of(table, column, delivered=True), stored(column.name)
            origin = SourceColumn(qualified, name, person and stored(person), table.identifying_rows(column), stored_as)
            trait = Trait(safety.identifying, safety.form, origin=origin, is_dated=isinstance(column, Date))
            traits.setdefault(name, _omitted(DELIVERY, trait))
        return traits

    def _typed(self, table: Table, qualified: str, *, kept: bool) -> dict[str, Trait]:
        person = self._people.person_column(table) if self._people.reached_from(table) else dated_record(table)
        ids, births = {column.name for column in table.columns if is_id(table, column)}, birth_columns(table)
        traits: dict[str, Trait] = {}
        people, stored_as = self._people.counted_by(table), {column.name: column.name for column in table.columns}
        for column in table.columns:
            is_open = isinstance(column, Integer | Number | Date) or not _is_closed(column)
            free = [each.name for each in table.made_from(column) if not _is_closed(each) and each.name not in ids]
            made_from = free if is_open and column.safe is not True else []
            safety, formulas = safety_of(table, column, delivered=False), table.formulas(column)
            inputs = [traits[word] for sql in formulas for word in words_in(sql) if word in traits]
            today = any("as_of" in parameters_in(sql) for sql in formulas)
            is_made_safely = column.sql and all(each.form == ANYTHING for each in inputs) and "raw." not in column.sql
            trait = Trait(
                safety.identifying,
                ANYTHING if _is_closed(column) or is_made_safely else safety.form,
                origin=SourceColumn(qualified, column.name, people, table.identifying_rows(column), stored_as),
                made_from=made_from,
                may_be_an_id=bool(made_from) and isinstance(column, Integer | Number),
                is_dated=today or isinstance(column, Date) or any(each.is_dated for each in inputs),
            )
            if column.name in ids:
                # Joins need the ids of kept rows, whatever their form.
                form = AN_ID if kept and trait.form != ANYTHING else trait.form
                trait = replace(trait, form=form, treatment="person" if column.name == person else "pseudonym")
                trait = replace(trait, space=self._people.spaces.of(table, column.name))
            elif column.name in births:
                trait = replace(trait, treatment="year")
            elif isinstance(column, Date) and _OF_THE_SYSTEM.search(column.name):
                trait = _omitted(SYSTEM_TIME, trait)
            elif isinstance(column, Date) and not (column.sql or today or trait.identifying):
                trait = replace(trait, treatment="shift")
            else:
                trait = _by_content(column, trait, inputs if column.sql else ())
            traits[column.name] = _as_declared(column, trait)
        for timestamp, day in table.days.items():
            traits[day] = replace(traits[timestamp], origin=traits[day].origin)
        for name in table.corrected_columns:
            safety = safety_of(table, table.column(name), delivered=True)
            where = table.identifying_rows(table.column(name))
            origin = SourceColumn(qualified, f"{name}_original", people, where, stored_as | {name: f"{name}_original"})
            traits[f"{name}_original"] = _omitted(DELIVERY, Trait(safety.identifying, safety.form, origin=origin))
        return traits | {"_corrected_by": Trait()}

    def _audit(self, table: Table, names: Mapping[str, Trait], *, kept: bool) -> dict[str, Trait]:
        columns = self._typed(table, self._plan.kept_name(table), kept=kept)
        keys = [columns[name] for name in table.record_columns]
        key = Trait(any(each.identifying for each in keys), AN_ID if kept else "", "pseudonym")
        if len(keys) == 1 and keys[0].treatment in IDS:
            key = replace(keys[0], origin=None)
        quoting = _omitted(IDENTIFYING, Trait(identifying=True))  # A finding may quote any column.
        plain = {name: Trait() for name in names if name not in _PLACE_IN_THE_DELIVERY}
        safety = safety_of_senders(table)
        sender = columns.get(table.sender or "", _omitted(DELIVERY, Trait(safety.identifying, safety.form)))
        return plain | {"record_key": key, "other_key": key, "value": quoting, "new_value": quoting, "sender": sender}

    def _derived(self, derived: Derived, qualified: str) -> dict[str, Trait]:
        tables, names = {table: self.of(table) for table in derived.reads}, [c.name for c in derived.columns]
        traced = (
            [Lineage.by_name(name, tables) for name in names]
            if derived.function
            else lineages(derived.sql, tables, names)
        )
        traits = {c.name: self._made(c, lineage) for c, lineage in zip(derived.columns, traced, strict=True)}
        person = next((name for name, trait in traits.items() if trait.treatment == "person"), None)
        return {
            name: replace(t, origin=t.origin or SourceColumn(qualified, name, person)) for name, t in traits.items()
        }

    def _made(self, column: Column, lineage: Lineage) -> Trait:
        inputs = self._inputs(lineage)
        own = safety_of(Table("any", columns=[replace(column, identifying_where={})]), column, delivered=False)
        doubtful = next((each for each in inputs if each.form != ANYTHING or each.may_be_an_id), None)
        copied = doubtful if lineage.is_copy and doubtful else Trait(form="")
        # Once it is changed, nothing tells any more in which rows it was identifying.
        is_changed = not (lineage.is_copy or lineage.is_aggregate or isinstance(column, Boolean))
        personal = (
            each.identifying or (is_changed and each.origin and each.origin.identifying_rows) for each in inputs
        )
        trait = Trait(
            column.identifying or (column.safe is not True and any(personal)),
            ANYTHING if _is_closed(column) or not doubtful else "|".join(filter(None, (own.form, copied.form))),
            origin=copied.origin,
            is_dated=lineage.reads_today or isinstance(column, Date) or any(each.is_dated for each in inputs),
            may_be_an_id=column.safe is not True and any(each.may_be_an_id for each in inputs),
            is_aggregate=lineage.is_aggregate or any(each.is_aggregate for each in inputs),
        )
        treatments = {each.treatment for each in inputs}
        is_the_same = lineage.is_copy and len(treatments) == 1 and (isinstance(column, Date) or not trait.is_dated)
        is_overruled = (column.identifying and "keep" in treatments) or (column.safe and "omit" in treatments)
        if is_the_same and not is_overruled:
            trait = replace(trait, treatment=inputs[0].treatment, why_omitted=inputs[0].why_omitted)
        elif (lineage.counts or "count" in treatments) and isinstance(column, Integer) and not trait.identifying:
            trait = replace(trait, treatment="count")
        elif trait.is_aggregate and isinstance(column, Integer | Number) and not trait.identifying:
            trait = _omitted("a mean or share can give a small count away", trait)
        else:
            trait = _by_content(column, trait, inputs)
        trait = _as_declared(column, trait)
        return replace(trait, space=self._space_of(column, inputs)) if trait.treatment in IDS else trait

    def _space_of(self, column: Column, inputs: Sequence[Trait]) -> str:
        """An id in a derived table is in the space of the ids that it is made from."""
        if len(spaces := {each.space for each in inputs} - {""}) == 1:
            return spaces.pop()
        main = self._people.main_space if column.deidentify == "person" else None
        return main or self._people.spaces.named(column.name)


def _is_closed(column: Column) -> bool:
    """Says whether a column, once typed, cannot hold a name."""
    return not isinstance(column, Text) or bool(column.values) or column.safe is True


def _by_content(column: Column, trait: Trait, inputs: Sequence[Trait]) -> Trait:
    if trait.identifying:
        return _omitted(IDENTIFYING, trait)
    if isinstance(column, Boolean):
        return replace(trait, is_dated=False)
    if isinstance(column, Integer | Number) and re.search(r"(^|_)age(_years|_at_\w+)?$", column.name):
        return replace(trait, treatment="age", is_dated=False)
    if trait.is_dated:
        return _omitted(DATED, trait)
    if column.safe is not True and any(each.treatment in (*IDS, "omit") for each in inputs):
        return _omitted("it is made from an id, or from a column that is left out", trait)
    is_free = trait.form != ANYTHING and not column.safe
    return _omitted(FREE_TEXT, trait) if is_free else trait


def _as_declared(column: Column, trait: Trait) -> Trait:
    if not column.deidentify:
        return trait
    return replace(trait, treatment=column.deidentify, why_omitted="the source declares so")
