"""Drafts a source's declaration from sample files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.drafting.profile import TableProfile, date_order_of, profile_tables
from pipeline.drafting.render import render_source
from pipeline.drafting.suggestions import suggest_rules
from pipeline.engine.reading.delivery import READABLE, listing, stem
from pipeline.engine.steps.rehearsal import scratch_build
from pipeline.errors import DeliveryError, UsageError
from pipeline.model.columns import Text
from pipeline.model.feeds import Delivery
from pipeline.model.names import require_name, snake_case
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sources import BUILT_IN
from pipeline.store.files import replacing
from pipeline.store.home import Home


def draft_source(home: Home, name: str, paths: Sequence[Path], overrides: Mapping[str, str]) -> Path:
    require_name("source", name)
    target = home.root / "sources" / f"{name}.py"
    if name in BUILT_IN or target.exists():
        raise UsageError(f"There is a source '{name}' already; choose another name.")
    files = _files_by_table(paths)
    settings = resolve(Source(name, tables=[Table("t", columns=[Text("c")])]), {}, overrides)
    with profile_tables(files, settings) as (connection, tables):
        suggest_rules(connection, tables)
    text = render_source(name, tables, _count_hits(name, tables, files, overrides))
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")
    return target


def _files_by_table(paths: Sequence[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise DeliveryError(f"{path} does not exist; give a sample of each table's file.")
        for file in listing(path):
            if file == path or file.suffix.lower() in READABLE:
                table = re.sub(r"[^a-z0-9_]", "", snake_case(stem(file)))
                table = table if table[:1].isalpha() else f"table_{table}".rstrip("_")
                if files.setdefault(table, file) != file:
                    raise UsageError(f"{files[table].name} and {file.name} would both be table '{table}'; give one.")
    if not files:
        raise DeliveryError(f"{paths[0]} holds no CSV, workbook or Parquet file.")
    return files


def _count_hits(
    name: str, tables: Sequence[TableProfile], files: Mapping[str, Path], overrides: Mapping[str, str]
) -> dict[tuple[str, str], int]:
    """The draft is run on the samples, so its counts are the engine's own."""
    source = Source(name, tables=[table.declaration() for table in tables], date_order=date_order_of(tables))
    hits = {}
    with scratch_build(source, Delivery(dict(files), []), overrides) as build:
        for step in build.plan.of_kind("judge"):
            for rule, found in build.ensure(step).judged["rules"].items():
                hits[step.subject.name, rule] = found["rows"]
    return hits
