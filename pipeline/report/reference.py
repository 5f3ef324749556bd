"""A source's tables, rules and parameters as Markdown, straight from its declaration."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.engine.plan import Plan
from pipeline.engine.privacy.traits import Trait, Traits
from pipeline.model.columns.types import Column
from pipeline.model.declaration.people import DECLARE_THE_PERSON
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Relation
from pipeline.model.rules.declared import OfWholeTable, Rule
from pipeline.model.rules.implied import Decided

SENTENCES_LISTED = 3


def reference_of(source: Source) -> str:
    return "\n\n".join(_sections(source))


def _sections(source: Source) -> Iterator[str]:
    plan, traits = Plan(source), Traits(source)
    yield f"# `{source.name}`: tables and rules"
    yield (
        f"Written by `healthpipe describe {source.name}`. A bold column is never empty, and † marks an identifying one."
    )
    yield "## People"
    yield "\n".join(f"- {line}" for line in _people(source))
    for table in source.tables:
        yield from _relation(source, plan.kept_name(table), table, traits)
        yield _table(("Rule", "Action", "Finding", "Usual cause"), _rules(table.all_rules(source.mode)))
    for derived in source.derived:
        yield from _relation(source, f"{derived.layer}.{derived.name}", derived, traits)
        if derived.rules:
            yield _table(("Check", "Action", "Finding", "Usual cause"), _rules(derived.rules))
    if source.parameters:
        yield "## Parameters"
        rows = ((f"`{name}`", _value(each.default), each.about) for name, each in source.parameters.items())
        yield _table(("Setting", "Default", "Meaning"), rows)


def _people(source: Source) -> Iterator[str]:
    """Who the people are, by which ids they are found, and how each table leads to them."""
    model = source.people
    for people in model.lists:
        tables = [table for table in source.tables if model.reached_from(table) == people]
        listed_in = people.table if people.source == source.name else people.name
        others = dict.fromkeys(column for table in tables for column in model.other_ids(table))
        also = f" They are also found by {_quoted(others)}." if others else ""
        yield f"A person is one {_quoted(people.key, ' with ')} of `{listed_in}`.{also}"
        by_way = defaultdict(list)
        for table in (table for table in tables if table.name != listed_in):
            owner, ways = model.owner(table), model.ways_to_its_person(table)
            through = (f"{_quoted(way.columns, ' with ')}, through `{way.parent.name}`" for way in ways)
            by_way[_quoted(owner.columns, " with ") if owner else " or ".join(through)].append(table.name)
        yield from (f"A row of {_quoted(names)} is theirs by its {way}." for way, names in by_way.items())
    if nobodys := [table.name for table in source.tables if not model.reached_from(table)]:
        yield f"Nothing leads from {_quoted(nobodys)} to a person."
    if not model.lists:
        yield f"For `erase`, {DECLARE_THE_PERSON}."
    yield from (f"`erase` refuses. {doubt}" for doubt in model.doubts)


def _quoted(names: Iterable[str], between: str = ", ") -> str:
    return between.join(f"`{name}`" for name in names)


def _relation(source: Source, name: str, relation: Relation, traits: Traits) -> Iterator[str]:
    yield f"## `{source.name}_{name}`"
    key = f" Key: {', '.join(relation.key)}." if relation.key else ""
    columns = ", ".join(_column(c, traits.of(name)[c.name]) for c in relation.columns if c.publish)
    yield f"{relation.about}{key} Columns: {columns}.".strip()
    if explained := [
        f"- `{column.name}`: {column.about}" for column in relation.columns if column.about and column.publish
    ]:
        yield "\n".join(explained)


def _column(column: Column, trait: Trait) -> str:
    name = f"**`{column.name}`**" if column.required else f"`{column.name}`"
    kind = "" if column.sql_type == "VARCHAR" else f" ({type(column).__name__.lower()})"
    return name + ("†" if trait.identifying else "") + kind


def _rules(declared: Sequence[Rule]) -> Iterator[Sequence[str]]:
    parts: dict[tuple[str, str], list[Rule]] = {}
    for rule in (rule for rule in declared if not isinstance(rule, Decided)):
        action: str = ("hold" if rule.holds else "warn") if isinstance(rule, OfWholeTable) else rule.action
        parts.setdefault((rule.id, action), []).append(rule)
    for (rule_id, action), rules in parts.items():
        says = list(dict.fromkeys(rule.sentence for rule in rules))
        more = [f"and {len(says) - SENTENCES_LISTED} more"] if len(says) > SENTENCES_LISTED else []
        yield f"`{rule_id}`", action, "; ".join(says[:SENTENCES_LISTED] + more), rules[0].cause


def _value(default: object) -> str:
    if isinstance(default, Path):
        return f"Those in {default.name}"
    if isinstance(default, Mapping):
        return ", ".join(f"{key} → {value}" for key, value in default.items())
    return ", ".join(default) if isinstance(default, list | tuple) else str(default)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows)
    return "\n".join("| " + " | ".join(re.sub(r"([|<*])", r"\\\1", cell) for cell in line) + " |" for line in lines)
