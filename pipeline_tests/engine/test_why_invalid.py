"""What a finding says of a text that is no value."""

import csv

import pytest

from pipeline import Integer, Source, Table, Text
from pipeline.engine.database import connect_in_memory
from pipeline.engine.judging.results.why_invalid import why_invalid
from pipeline.testing import run
from pipeline_tests.kit import SHARED, needs_shared

SAID = {
    "BIGINT": {
        "footnote mark": ["33049 (2)", "539354(3)", "3.281.480(1)", "12 [a]", "12 (b)", "12*", "12 †", "12²"],
        "a code with a label": ["998 (don't know)", "-9 (NA)"],
        "spreadsheet error": ["#DIV/0!"],
        "a bound": ["<5", ">= 1,5"],
        "a unit": ["5 kg", "37°C", "5 µg/l", "80%", "5 мг"],
        None: ["many", "<low"],
    },
    "DATE": {
        "a year or a count": ["1975"],
        "two digits": ["1/2/75", "1 févr 75"],
        "placeholder": ["9999-12-31"],
        "Thai": ["2567-01-02"],
        "a month": ["2026-03", "März 2026"],
        "a week": ["2026-W09"],
        None: ["soon", "12*"],
    },
    "TIMESTAMP": {"time zone": ["2026-03-01 14:05 EST"]},
}


@pytest.mark.parametrize("type", SAID)
def test_the_text_shows_the_cause(type):
    cases = {text: words for words, texts in SAID[type].items() for text in texts}
    with connect_in_memory() as db:
        query = f"SELECT value, {why_invalid([type])} FROM (SELECT unnest($1) AS value, $2 AS reads)"
        said = dict(db.execute(query, [list(cases), type]).fetchall())
    assert {
        text: words if words and words in (said[text] or "") else said[text] for text, words in cases.items()
    } == cases


@needs_shared
def test_a_figure_with_a_footnote_mark_is_held_and_nobody_is_told_to_blank_it():
    with (SHARED.parent / "cases" / "drafts" / "footnote_marks.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    source = Source("s", tables=[Table("t", columns=[Text("state"), Integer("people")])])
    found = run(source, t=rows).findings
    assert [(f.value, f.action) for f in found] == [
        (v, "quarantine") for v in ("3.281.480(1)", "33049 (2)", "539354(3)")
    ]
    assert all("footnote mark" in f.message and "missing=" not in f.message for f in found)
