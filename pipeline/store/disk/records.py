"""Stored JSON, read into the type that describes it."""

import json
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from pipeline.errors import Damaged, Remedy

Record = TypeVar("Record")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def read_record(path: Path, kind: type[Record]) -> Record:
    try:
        # Pydantic's own parser refuses the escapes that stand for a file name which is not UTF-8.
        record: Record = _adapter(kind).validate_python(json.loads(path.read_bytes()))  # type: ignore[arg-type]
    except ValueError:
        raise Damaged(f"{path} is damaged", Remedy("verify")) from None
    return record


def find_record(path: Path, kind: type[Record]) -> Record | None:
    """Reads a record that the home can do without, and returns None if it is missing or damaged."""
    try:
        return read_record(path, kind)
    except (FileNotFoundError, Damaged):
        return None
