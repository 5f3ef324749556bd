"""Drafts tables from the rules that a team has already written: a REDCap data dictionary, or an XLSForm."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.drafting.profile import TableProfile
from pipeline.engine.reading.formats import open_sheets
from pipeline.errors import DeliveryError, UsageError
from pipeline.model.declaration.feeds import File
from pipeline.model.settings.resolving import Settings


def apply_dictionary(
    db: DuckDBPyConnection, path: Path, tables: Sequence[TableProfile], settings: Settings, scratch: Path
) -> None:
    """Replaces what was guessed about each table that the dictionary describes."""
    if not (find_spec("lark") and find_spec("pyxform")):
        raise UsageError("--dictionary needs the `dictionaries` extra: pip install '.[dictionaries]'.")
    from pipeline.drafting.dictionaries import redcap, xlsform

    if not path.is_file():
        raise DeliveryError(f"{path} is no file; give a REDCap data dictionary or an XLSForm.")
    if any((sheet.sheet or "").strip().lower() == "survey" for sheet in open_sheets(File.at(path), settings.encoding)):
        xlsform.apply(db, path, tables)
    else:
        redcap.apply(db, path, tables, settings, scratch)
    if not any(table.is_from_a_dictionary for table in tables):
        raise DeliveryError(f"No sample has the fields of {path.name}; export the data with field names, not labels.")
