"""Plants markers where people's details turn up in real files, and searches every byte that is meant to hold none."""

import csv
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from pipeline import Date, Table, Text
from pipeline.engine.reading.raw import RawLayer
from pipeline.model.declaration.feeds import File
from pipeline.model.privacy.masking import Safety
from pipeline.model.settings.resolving import Settings, configure
from pipeline.sources import find_source
from pipeline_tests.kit import AS_OF, write_files
from pipeline_tests.orchestration.operator import Dagster
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow

MARKER = r"zqcanary|999[-_]77[-_]\d{4}|1911[-_]11[-_]11|99977123"
FOR_THE_SENDER = ("upload.html", "flagged.xlsx", "flagged.csv")
LONG = Table("long", columns=[Text("pid", identifying=True), Text("signal"), Date("time_0"), Text("value_0")])
OWN = """
    people = Table("people", key=["person_id"], columns=[
        Code("person_id"), Text("name", identifying=True), Date("born", identifying=True), Text("note"),
        Text("sex", values=["F", "M"]), Number("kg"), Date("seen"), Text("again", header="name"),
        Text("shouted", sql="upper(name)"), Text("early", sql="lower(raw.name)", in_raw=True)],
        rules=[Warn("noted", "note IS NOT NULL AND shouted <> early"), SamePerson("twin", ["sex"], compare=["note"]),
               Correct("tidy", "kg > 70", set={"name": "trim(name)", "note": "upper(note)"}, column="note")])
    letters = Derived("letters", layer="gold", reads=["clean.people"],
        sql="WITH p AS (SELECT person_id, 'Dear ' || name AS dear, note FROM clean.people) FROM p",
        columns=[Text("person_id"), Text("dear"), Text("note")])
    source = Source("own", tables=[people], derived=[letters],
        headlines=[Headline("Letters", "SELECT dear, 1 AS letters FROM gold.letters", bars=True)])
"""
# Each source's free text and ids, by header, and a trial that reads free text.
SOURCES = {
    "ehr": (
        {"DESCRIPTION", "REASONDESCRIPTION"},
        {"Id", "PATIENT", "ENCOUNTER", "ORGANIZATION", "PROVIDER", "PAYER"},
        ("patients", "gender <> race OR first_name > ''"),
    ),
    "tb": ({"treatment_regimen_other"}, {"Page_ID", "Record_number", "book_number"}, ("tb_reg", "tb_reg_number > ''")),
    "labs": (set(), set(), ("patients", "patient_id <> patient_sk")),
    "beneficiaries": (set(), set(), ("individuals", "first_name > ''")),
    "signals": (set(), set(), ("events", "source_id > '' AND category_0 > ''")),
    "own": ({"note"}, {"person_id"}, ("people", "note > '' AND shouted > '' AND again > ''")),
}


def delivered(bench, name):
    """The source, its settings, and each file of a sample as its columns by header and its rows."""
    folder = bench.root / "sample"
    if name == "own":
        source, settings = bench.declare(OWN), {}
        rows = "".join(
            f"P{n},Name {n},1980-01-02,note,{'FM'[n % 2]},{50 + n},2026-01-{n % 28 + 1:02}\n" for n in range(40)
        )
        write_files(folder, people=f"person_id,name,born,note,sex,kg,seen\n{rows}")
    else:
        source = find_source(bench.home, name)
        source.sample.write(folder, {"ehr": 12, "tb": 250}.get(name, 60), 1, AS_OF)
        settings = dict(source.sample.settings)
        for file, text in source.sample.home_files.items():
            (bench.home.root / file).parent.mkdir(parents=True)
            (bench.home.root / file).write_text(text)
    tables, files = configure(source, bench.home.root, {}, settings)[0].tables, {}
    for path in sorted(folder.iterdir()):
        named = [t for t in tables if path.stem.lower() in map(str.lower, (t.name, *t.files))] or tables
        table, raw = LONG if name == "signals" else named[0], bench.root / "raw.parquet"
        headers = RawLayer(raw).write([File.at(path)], table, Settings())["headers"]
        columns = {header: [c for c in table.file_columns if c.raw_name == each] for each, header in headers.items()}
        rows = pq.read_table(raw, columns=list(headers)).rename_columns(list(columns)).to_pylist()
        files[path.stem] = (columns, rows)
    return source, settings, files


def plant(files, free_text, ids, patterned=()):
    numbers, known = count(1000), {}
    for columns, rows in files.values():
        spare = count()
        for header, readers in columns.items():
            is_identifying = any(c.identifying and isinstance(c, Text) for c in readers)
            chosen = rows[::2] if header in patterned else rows  # Some rows must be kept.
            for row in chosen if is_identifying or header in free_text or not readers else ():
                if row[header] and row[header] not in ("NA", *(m for c in readers for m in c.missing)):
                    same = row[header].strip().upper() if is_identifying else next(numbers)
                    row[header] = known.setdefault(same, f"Zqcanary{next(numbers)}")
            if any(c.safe is True and not c.parse for c in readers):
                continue  # The source vouches for it.
            wrong = [f"Zqcanary{next(numbers)} Banda"]
            if header not in ids:  # A word in a kept row's id column is its id, and a date in a date column its date.
                wrong += [f"Zqcanary{next(numbers)}", f"999-77-{next(numbers) % 9000 + 1000}"]
                wrong += ["1911-11-11"] * (not any(isinstance(c, Date) for c in readers))
            for value in wrong:
                rows[next(spare) % len(rows)][header] = value
        if "VALUE" in columns:  # A household, whose address is too common to be caught for being rare.
            for row in {row["PATIENT"]: row for row in rows}.values():
                rows.append(row | {"CODE": "56799-0", "VALUE": "Zqcanary Street"})
            rows.append(rows[-1] | {"CODE": "8302-2", "VALUE": "999771234"})  # It is typed as a number too.
            rows.append(rows[-1] | {"CODE": "4548-4", "VALUE": "ring Mrs Zqcanary"})


def write(folder, files, fused=()):
    """With `fused`, each header runs on into those cells."""
    folder.mkdir()
    (folder / "Zqcanary Banda.docx").write_text("a letter that no table reads")
    for name, (columns, rows) in files.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            header = [*columns][:-1] + ([[*columns][-1] + fused[0], *fused[1:]] if fused else [*columns][-1:])
            csv.writer(file).writerows([header, *(row.values() for row in rows)])
    return folder


def marked(*places):
    assert any(file.is_file() for place in places for file in place.rglob("*"))
    found = {Path(path).name: text for path, text in files_with(MARKER, *places).items()}
    return {name: text for name, text in found.items() if name not in FOR_THE_SENDER}


@pytest.mark.parametrize("name", SOURCES)
def test_no_marker_reaches_a_masked_place_or_an_export(bench, name, receiver):
    free_text, ids, trial = SOURCES[name]
    source, settings, files = delivered(bench, name)
    checked = [
        h
        for columns, _ in files.values()
        for h, readers in columns.items()
        if readers and readers[0].name not in ("first_name", "last_name")
    ]
    plant(files, free_text, ids, checked if name == "beneficiaries" else ())
    said = []

    def cli(*words, expect=0):
        result = bench.cli(*words, expect=expect)
        said.append(result.stdout + result.stderr)

    def run(batch, limit, expect, fused=()):
        options = [word for pair in (settings | {"hold_above": limit}).items() for word in ("--set", "=".join(pair))]
        cli("run", name, write(bench.root / batch, files, fused), "--as-of", AS_OF, *options, expect=expect)

    sink = "{}" if name == "signals" else '{fed = {to = "../fed", identifying = false}}'
    bench.settings(f"{receiver.setting}follow = false\n[{name}]\nsinks = {sink}")
    run("first", "1", 0)
    cli("try", name, *trial)
    run_export(bench, source, to="masked", tables=["*.*"], identifying=False)
    run_export(bench, source, to="research", deidentify=True, **{"for": "uni"})
    run_export(bench, source, to="whole")
    run("second", "0.001", 1, ["", "Zqcanary", "999-77-1234", "1911-11-11", "Zqcanary Street"])
    run("third", "1", 2, ["Zqcanary", "Zqcanary", "Zqcanary"])
    cli("status")

    assert [bench.states().get(batch, "failed") for batch in ("first", "second", "third")] == [
        "published",
        "held",
        "failed",
    ]
    with Dagster(bench, source, stored=True) as dagster:
        assert dagster.tick()
        dagster.run("second")
    assert marked(bench.root / "whole")
    (bench.home.root / "reports" / "terminal.txt").write_text("".join([*said, *map(str, receiver.messages)]))
    assert receiver.messages
    places = [bench.home.root / "reports", bench.home.root / "dagster", bench.root / "masked", bench.root / "research"]
    assert marked(*places, *bench.root.glob("fed")) == {}


def test_the_canary_dies_when_masking_is_off(bench, monkeypatch):
    source, _, files = delivered(bench, "own")
    plant(files, *SOURCES["own"][:2])
    monkeypatch.setattr(Safety, "shown", lambda self, text, common=False: text or "")
    bench.run(source, write(bench.root / "first", files), set={"hold_above": 1})
    assert "report.html" in marked(bench.home.root / "reports")


def test_it_dies_too_when_files_keep_their_names(bench, monkeypatch):
    source = bench.declare(OWN.replace('key=["person_id"]', 'files=["*"], key=["person_id"]'))
    monkeypatch.setattr("pipeline.batches.arrival.naming.names_to_hide", lambda *given: {})
    bench.run(source, Zqcanary="person_id,name,born,note,sex,kg,seen\nP1,Ada,,,F,x,\n", set={"hold_above": 1})
    assert "report.html" in marked(bench.home.root / "reports")
