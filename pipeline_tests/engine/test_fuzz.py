"""Every parser gives a result or an error written for the user."""

import json
from contextlib import suppress
from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Date, Integer, Number, Source, Table, Timestamp
from pipeline.engine.database import connect_in_memory, workspace
from pipeline.engine.steps.rehearsal import rehearse
from pipeline.errors import DeclarationError, DeliveryError
from pipeline.model.settings.resolving import Settings
from pipeline.sources.beneficiaries import load_programme
from pipeline.sources.signals.definitions import parse_signals, signals_file
from pipeline.sources.signals.dictionaries import Dictionary
from pipeline.store.disk.home import Home
from pipeline_tests.kit import Bench, ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]


def joined(*pieces, most=12):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=most).map("".join)


@pytest.fixture(params=[1, pytest.param(15, marks=pytest.mark.long)], ids=["quick", "long"])
def fuzz(request):
    def run(examples, *strategies):
        return lambda test: settings(max_examples=examples * request.param)(given(*strategies)(test))()

    return run


def test_dates_and_numbers(fuzz, tmp_path):
    texts = joined(*"/-.:, T+Ze", "2020", "9999", "0", "02", "31", "12", "Feb", "PM", "1st", "9" * 30, "10:00")
    spelled = st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y", "%Y%m%d", "%d-%b-%Y 23:59"])
    with workspace(connect_in_memory, Settings(), tmp_path) as db:

        @fuzz(60, st.lists(texts, min_size=1, max_size=20), st.dates(date(1800, 1, 1), date(2200, 1, 1)), spelled)
        def _(texts, day, spelling):
            parsed = "hp_date(t, false, NULL), hp_timestamp(t, true, 1900), try_cast(hp_number_text(t, ',') AS DOUBLE)"
            rows = db.execute(
                f"SELECT {parsed} FROM unnest(?) AS each(t)", [[day.strftime(spelling), *texts]]
            ).fetchall()
            assert rows[0][0] == day
            assert all(isinstance(d, date | None) and isinstance(t, datetime | None) for d, t, _ in rows)


def test_delimited_files(fuzz, tmp_path_factory):
    columns = [Date("a"), Number("b"), Integer("c", optional=True), Timestamp("d", optional=True)]
    source = Source("s", tables=[Table("t", columns=columns)], hold_above=1)
    pieces = st.sampled_from(
        [b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff\xfe", b"\xc3", b"1,5", b"1/2/2020", b"a,b\n"]
    )

    @fuzz(40, st.sampled_from([b"", b"a,b\n", b"a;b;c;d\r\n"]), st.lists(pieces | st.binary(max_size=3), max_size=25))
    def _(header, body):
        with suppress(DeliveryError):
            outcome = Bench(tmp_path_factory.mktemp("fuzz")).run(source, t=header + b"".join(body))
            rows_in, *places = ledger(outcome)["t"]
            assert (outcome["status"], rows_in) == ("published", sum(places))


def test_signal_definitions_and_dictionaries(fuzz, tmp_path):
    words = joined("X", "BP", "7", "100", "16:", "my_SInt", "T(i)", "V(f,i)", ",", "date", "1", "01", "ATC:A10", most=3)
    kinds = st.sampled_from(
        ["SIGNAL", "SIGNAL\tX\t7", "SIGNAL\tY\t8\t16:T(i),V(f,i)", "GENERIC_SIGNAL_TYPE", "DEF", "SET"]
    )
    files = st.lists(
        st.builds(lambda kind, rest: "\t".join([kind, *rest]), kinds, st.lists(words, max_size=4)), max_size=3
    )

    @fuzz(400, files.map("\n".join))
    def _(text):
        with suppress(DeclarationError):
            signals = parse_signals(text, "rep.signals")
            written = signals_file(signals.values())
            assert {n: s.channels for n, s in parse_signals(written, "").items()} == {
                n: s.channels for n, s in signals.items()
            }
        (tmp_path / "dict").write_text(f"SECTION\tX\n{text}", "utf-8")
        with suppress(DeclarationError):
            (dictionary := Dictionary("X")).read(tmp_path / "dict")
            dictionary.complete(["code"])
            assert {"code", *(name for pair in dictionary.sets for name in pair)} <= dictionary.numbers.keys()


def test_programme_schemas(fuzz, tmp_path):
    names = st.sampled_from(
        ["dob", "first_name", "id", "a b", "A_b", "_row", "raw", "é", "'", "$x", "x_original"]
    ) | st.text(max_size=3)
    anything = (
        st.none() | st.booleans() | st.integers() | st.floats() | names | st.lists(names | st.integers(), max_size=3)
    )
    fields = st.fixed_dictionaries({}, optional={
        "type": st.sampled_from(["string", "integer", "number", "boolean", "date"]),
        "pattern": joined(*"([\\*{'$", "\\u00e9", "(?=a)", most=4),
        "enum": st.lists(anything, max_size=3), "minimum": st.integers() | st.floats(), "maxLength": st.integers(0),
        "uniqueness": st.booleans(), "aliases": st.lists(names, max_size=2), "minimumAge": st.integers(0, 99),
    })  # fmt: skip
    schemas = st.fixed_dictionaries(
        {"properties": st.dictionaries(names, fields, max_size=2) | anything},
        optional={"required": st.lists(names, max_size=1), "uniqueTogether": st.lists(st.lists(names), max_size=1)},
    )
    (tmp_path / "programmes").mkdir()

    @fuzz(120, schemas)
    def _(schema):
        (tmp_path / "programmes" / "p.json").write_text(json.dumps(schema))
        with suppress(DeclarationError):
            rehearse(Home(tmp_path), load_programme(tmp_path, "p"))
