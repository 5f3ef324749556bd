"""The place of a de-identified export holds that export alone, so that all of it can be sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic

from pipeline.engine.reading.folders import is_litter
from pipeline.errors import UsageError
from pipeline.model.settings.sinks import FORMAT_OF_SUFFIX


@dataclass(frozen=True)
class _Owner:
    source: str
    recipient: str = pydantic.Field(alias="for")


def manifest_path(path: Path) -> Path:
    is_a_file = path.suffix.lower() in FORMAT_OF_SUFFIX
    return path.with_name(f"{path.name}.manifest.json") if is_a_file else path / "manifest.json"


def refuse_other_files(path: Path | None, source: str, recipient: str, tables: Sequence[str]) -> None:
    if not path or not path.is_dir():
        return
    is_ours = _owner(path) == _Owner(source, recipient)
    for file in sorted(path.iterdir()):
        if not is_litter(file) and not (is_ours and (file == manifest_path(path) or file.stem in tables)):
            raise UsageError(f"{path} holds {file.name}, which is not of this export; choose an empty folder.")


def refuse_if_deidentified(path: Path | None) -> None:
    if path and (owner := _owner(path)):
        raise UsageError(f"{path} holds the de-identified export for {owner.recipient}; export somewhere else.")


def _owner(path: Path) -> _Owner | None:
    try:
        return pydantic.TypeAdapter(_Owner).validate_json(manifest_path(path).read_bytes())
    except (OSError, pydantic.ValidationError):
        return None
