"""Drafts a source's declaration from sample files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.drafting.dictionaries import apply_dictionary
from pipeline.drafting.profile import TableProfile, date_order_of, profile_tables
from pipeline.drafting.render import on_one_line, render_source, render_test
from pipeline.drafting.shapes import shapes_in
from pipeline.drafting.suggestions import suggest_rules
from pipeline.engine.privacy.part_names import has_a_name_from
from pipeline.engine.steps.rehearsal import scratch_build
from pipeline.errors import UsageError
from pipeline.messages import counted, joined
from pipeline.model.columns.types import Text
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.people import name_columns
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import row_label
from pipeline.model.facts.steps import JudgeFacts
from pipeline.model.names import require_name
from pipeline.model.settings.resolving import Settings, resolve
from pipeline.sources import BUILT_IN
from pipeline.sqltext import name as quoted
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home
from pipeline.store.disk.scratch import scratch_folder

UNTRANSLATED = "Not translated: "
HEADING = "Drafted from samples. Guessed rules only warn. Make the right ones quarantine; mark identifying columns."


@dataclass(frozen=True)
class Draft:
    path: Path
    summary: list[str]
    """Lines that say what the draft makes of the samples."""


def draft_source(
    home: Home, name: str, paths: Sequence[Path], overrides: Mapping[str, str], dictionary: Path | None = None
) -> Draft:
    target, settings = place_for(home, name), settings_given(name, overrides)
    shapes, left_out = shapes_in(name, paths, settings, dictionary)
    # The dictionary says which fields have a decimal comma, so the samples need not.
    sampling = settings.model_copy(update={"decimal_mark": settings.decimal_mark or "."}) if dictionary else settings
    with scratch_folder(home) as scratch, profile_tables(shapes, sampling, scratch) as (connection, tables):
        _refuse_names_of_people(connection, tables)
        if dictionary:
            apply_dictionary(connection, dictionary, tables, settings, scratch)
        suggest_rules(connection, tables)
        judged = _run(name, tables, overrides, scratch)
    hits = {(table, rule): found["rows"] for table in judged for rule, found in judged[table]["rules"].items()}
    write_draft(target, render_source(name, tables, HEADING, hits, left_out), tables[0])
    summary = [f"Left out: {on_one_line(sentence)}" for sentence in left_out]
    return Draft(target, summary + [line for table in tables for line in _summary(table, judged[table.name], settings)])


def place_for(home: Home, name: str) -> Path:
    require_name("source", name)
    target = home.root / "sources" / f"{name}.py"
    if name in BUILT_IN or target.exists() or target.with_suffix("").exists():
        raise UsageError(f"There is a source '{name}' already; choose another name.")
    return target


def settings_given(name: str, overrides: Mapping[str, str]) -> Settings:
    return resolve(Source(name, tables=[Table("t", columns=[Text("c")])]), {}, overrides)


def write_draft(target: Path, declaration: str, tested: TableProfile) -> None:
    write_text(target, declaration.rstrip())
    if not (test := target.with_name(f"test_{target.name}")).exists():
        write_text(test, render_test(target.stem, tested).rstrip())


def _refuse_names_of_people(db: DuckDBPyConnection, tables: Sequence[TableProfile]) -> None:
    """The names in a declaration are shown everywhere."""
    for other in tables:
        columns = name_columns(other.declaration())
        for table, text in ((t, text) for t in tables for text in t.shape.labels):
            if has_a_name_from(db, text, quoted(other.name), columns):
                raise UsageError(
                    f"{table.shape.parts[0].file.name}, or a sheet of it, is named after a person in it, and the table "
                    "would be too; rename the sample after what it holds, such as visits, and try again."
                )


def _run(
    name: str, tables: Sequence[TableProfile], overrides: Mapping[str, str], scratch: Path
) -> dict[str, JudgeFacts]:
    """The draft is run on the samples, so its counts are the engine's own."""
    source = Source(name, tables=[table.declaration() for table in tables], date_order=date_order_of(tables))
    delivery = Delivery({table.name: table.shape.delivered for table in tables}, [])
    build = scratch_build(scratch, source, delivery, overrides)
    return {step.subject.name: build.ensure(step).judged for step in build.plan.of_kind("judge")}


def _summary(table: TableProfile, judged: JudgeFacts, settings: Settings) -> Iterator[str]:
    line = judged["ledger"]
    yield f"{table.name}: {line['kept']:,} of {counted(line['rows_in'], 'row')} would be kept."
    for rule, found in judged["rules"].items():
        for action, fate in (("quarantine", "quarantined"), ("exclude", "excluded"), ("warn", "with a warning")):
            if count := found["actions"].get(action):
                samples = (each for each in found["samples"] if each["action"] == action)
                rows = dict.fromkeys(row_label(each["row"], each["file"], each.get("sheet")) for each in samples)
                reasons = [each["message"] for each in found["messages"] if each["action"] == action]
                where = f" (row {'; '.join(list(rows)[:3])}{'; ...' if count > 3 else ''})" if rows else ""
                yield on_one_line(f"- {count:,} {fate} by {rule}{where}: {joined(reasons, 2)}")
    if line["quarantined"] > settings.threshold(table.declaration()) * line["rows_in"]:
        yield "- That many quarantined rows would hold the batch."
    yield from (f"- {on_one_line(note)}" for note in table.notes if not note.startswith(UNTRANSLATED))
    if count := sum(note.startswith(UNTRANSLATED) for note in table.notes):
        yield f"- {count} of the dictionary's rules are not translated. The draft lists them above the table."
