"""Lists of people uploaded to a social programme, each checked against its programme's schema."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pipeline import Boolean, Derived, Integer, Parameter, Quarantine, Source, Text
from pipeline.errors import DeclarationError, UsageError, suggest
from pipeline.model.declaration.source import Sample, Variants
from pipeline.sources.beneficiaries.compile import TYPO, individuals
from pipeline.sources.beneficiaries.households import households
from pipeline.sources.beneficiaries.sample import SCHEMA, write_upload
from pipeline.sources.beneficiaries.schema import parse_schema
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked

# Dagster's checks are fixed when it loads, so the source lists every kind of rule that a programme can have.
KINDS = {
    "pattern": "A value does not have the form that the programme's schema gives",
    "email": "A value is not an e-mail address",
    "phone": "A value is not a phone number with its country code",
    "number": "A value is not a whole number",
    "length": "A value is too short or too long",
    "range": "A number is out of range",
    "age": "The person is too young or too old for the programme",
    "duplicate": "Another record has the same unique value",
}

flags = Derived(
    "flags",
    layer="registry",
    partial=True,
    about="Both sides of every duplicate and look-alike: the row that came in, and the record that was there.",
    reads=["findings.individuals", "registry.individuals"],
    sql=Path(__file__).with_name("flags.sql").read_text(encoding="utf-8"),
    columns=[
        Text("batch", required=True),
        Integer("row_number", required=True),
        Text("record_id", about="Joins to registry.individuals, where the row is in the registry."),
        Boolean("in_registry", required=True),
        Text("rule", required=True),
        Text("other_batch", required=True),
        Integer("other_row", required=True),
    ],
)


def programmes(home: Path) -> list[str]:
    return sorted(path.stem for path in (home / "programmes").glob("[!.]*.json"))


def load_programme(home: Path, programme: str) -> Source:
    path, known = home / "programmes" / f"{programme}.json", programmes(home)
    if not known:
        raise UsageError(f"No programme is set up; save its JSON Schema as {path.with_name('<name>.json')}.")
    if not programme:
        raise UsageError(f"Say which programme this is for with --set programme=NAME; {suggest('', known)}")
    if programme not in known:
        raise UsageError(f"There is no programme '{programme}' in {path.parent}; {suggest(programme, known)}")
    try:
        return _compiled(programme, path.read_bytes())
    except DeclarationError as error:
        raise DeclarationError(f"{path}: {error}") from None


def add_programme(home: Path, programme: str, content: bytes) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", programme):
        raise UsageError(
            "A programme's name is small letters, digits and _, and starts with a letter, as in cash_2026."
        )
    _compiled(programme, content)
    with locked(Home(home), "programmes"):
        if programme in map(str.lower, programmes(home)):
            raise UsageError(f"There is a programme '{programme}' already. Give this one another name.")
        with replacing(home / "programmes" / f"{programme}.json") as draft:
            draft.write_bytes(content)


@lru_cache(32)
def _compiled(programme: str, content: bytes) -> Source:
    schema = parse_schema(content)
    return replace(source, tables=[individuals(programme, schema)], date_order=schema.date_order, variants=None)


_any_programme = individuals("", parse_schema(b"{}"))

source = Source(
    "beneficiaries",
    about="Workbooks of people for a social programme, checked against its schema and its registry.",
    kept_layer="registry",
    mode="append",
    hold_above=1,
    uploads=True,
    look_alikes=False,
    tables=[
        replace(
            _any_programme,
            rules=[*_any_programme.rules, *(Quarantine(k, "false", says=s, **TYPO) for k, s in KINDS.items())],
        )
    ],
    derived=[flags, households],
    parameters={"programme": Parameter("", "The schema in the home's programmes folder")},
    variants=Variants("programme", programmes, load_programme, add_programme),
    sample=Sample(
        write_upload,
        size=400,
        unit="people",
        home_files={"programmes/demo.json": SCHEMA},
        settings={"programme": "demo", "look_alikes": "true"},
    ),
)
