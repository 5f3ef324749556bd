"""Arguments that several commands share."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from pipeline.errors import UsageError

SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help="A source's name, such as ehr.")]
DeliveryPath = Annotated[Path, typer.Argument(metavar="PATH", help="The delivered folder or file.")]
HomePath = Annotated[
    Path | None, typer.Option("--home", metavar="FOLDER", help="Default: $HEALTHPIPE_HOME, or else ./data.")
]
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="YYYY-MM-DD", help="Default: its name, or the day its content was first seen."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting for this batch; may be repeated.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Identifying = Annotated[bool, typer.Option("--identifying", help="Show every value as it is, names included.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


def parse_date(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text is not None else None
    except ValueError:
        raise UsageError(f"--as-of takes a date written as YYYY-MM-DD, not '{text}'.") from None


def parse_overrides(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise UsageError(f"--set takes KEY=VALUE, not '{pair}'.")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or ())}


def ids_in(words: list[str]) -> list[str]:
    """`clinic=Hill patient_id=7` is one id, though the shell splits it. A column that comes again starts the next."""
    ids: list[dict[str, str]] = []
    for word in words:
        column = word.partition("=")[0] if "=" in word and " " not in word.partition("=")[0] else ""
        if not (ids and column and "" not in ids[-1] and column not in ids[-1]):
            ids.append({})
        ids[-1][column] = word
    return [" ".join(parts.values()) for parts in ids]


def home_words(home: Path | None) -> list[str]:
    """Returns the option that a suggested command needs to reach the same home."""
    return ["--home", str(home)] if home else []
