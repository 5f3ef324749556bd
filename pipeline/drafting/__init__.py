"""Drafts a source's declaration from sample files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.drafting.dictionaries import apply_dictionary
from pipeline.drafting.profile import TableProfile, date_order_of, profile_tables
from pipeline.drafting.render import render_source, render_test
from pipeline.drafting.shapes import shapes_in
from pipeline.drafting.suggestions import suggest_rules
from pipeline.engine.privacy.part_names import has_a_name_from
from pipeline.engine.steps.rehearsal import scratch_build
from pipeline.errors import UsageError
from pipeline.model.columns import Text
from pipeline.model.feeds import Delivery
from pipeline.model.names import require_name
from pipeline.model.owners import name_columns
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sources import BUILT_IN
from pipeline.sqltext import name as quoted
from pipeline.store.files import write_text
from pipeline.store.home import Home


def draft_source(
    home: Home, name: str, paths: Sequence[Path], overrides: Mapping[str, str], dictionary: Path | None = None
) -> Path:
    require_name("source", name)
    target = home.root / "sources" / f"{name}.py"
    if name in BUILT_IN or target.exists() or target.with_suffix("").exists():
        raise UsageError(f"There is a source '{name}' already; choose another name.")
    settings = resolve(Source(name, tables=[Table("t", columns=[Text("c")])]), {}, overrides)
    shapes, left_out = shapes_in(name, paths, settings, dictionary)
    # The dictionary says which fields have a decimal comma, so the samples need not.
    sampling = settings.model_copy(update={"decimal_mark": settings.decimal_mark or "."}) if dictionary else settings
    with profile_tables(shapes, sampling) as (connection, tables):
        _refuse_names_of_people(connection, tables)
        if dictionary:
            apply_dictionary(connection, dictionary, tables, settings)
        suggest_rules(connection, tables)
    text = render_source(name, tables, _count_hits(name, tables, overrides), left_out)
    write_text(target, text.rstrip())
    if not (test := target.with_name(f"test_{name}.py")).exists():
        write_text(test, render_test(name, tables[0]).rstrip())
    return target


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


def _count_hits(name: str, tables: Sequence[TableProfile], overrides: Mapping[str, str]) -> dict[tuple[str, str], int]:
    """The draft is run on the samples, so its counts are the engine's own."""
    source = Source(name, tables=[table.declaration() for table in tables], date_order=date_order_of(tables))
    hits = {}
    with scratch_build(
        source, Delivery({table.name: table.shape.delivered for table in tables}, []), overrides
    ) as build:
        for step in build.plan.of_kind("judge"):
            for rule, found in build.ensure(step).judged["rules"].items():
                hits[step.subject.name, rule] = found["rows"]
    return hits
