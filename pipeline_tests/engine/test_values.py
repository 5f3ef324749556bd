from datetime import date, datetime

import pytest

from pipeline import Boolean, Code, Date, Integer, Number, Source, Table, Text, Timestamp
from pipeline.errors import DeliveryError
from pipeline.testing import run

INVALID = "invalid"
DAY = date(1975, 2, 1)


def read(column, texts, separator="\t", **settings):
    source = Source("s", tables=[Table("t", columns=[Text("n"), column])], hold_above=1)
    lines = "".join(f"{n}{separator}{text}\n" for n, text in enumerate(texts))
    result = run(source, t=f"n{separator}v\n{lines}", settings=settings)
    kept = {int(row["n"]): row["v"] for row in result.kept("t")}
    assert {row["_rule"] for row in result.quarantined("t")} <= {"invalid_value"}
    return [kept.get(n, INVALID) for n in range(len(texts))]


def check(column, cases, **settings):
    assert dict(zip(cases, read(column, list(cases), **settings), strict=True)) == cases


def test_dates():
    same = ["1975-02-01", "1975/2/1", "19750201", "01/02/1975", "1.2.1975", "1 Feb 1975", "February 1st, 1975"]
    same += ["01-FEB-1975", "Sat, 1 Feb 1975", "1975-02-01 00:00:00", "1975-02-01T00:00:00+01:00", "1/2/1975 0:00"]
    bad = ["1975-02-30", "01/02/75", "1 Feb 75", "infinity", "epoch", "1975-02-01 junk", "1975-02", "0"]
    cases = dict.fromkeys(same, DAY) | dict.fromkeys(bad, INVALID) | dict.fromkeys(["", "NA", "N/A", "NULL"])
    check(Date("v"), cases, date_order="dmy")


def test_a_declared_century_completes_short_years():
    check(Date("v", century=2000), {"01/02/25": date(2025, 2, 1), "29/02/00": date(2000, 2, 29)}, date_order="dmy")


def test_times_are_stored_in_utc():
    same = ["2026-03-01T14:05:00Z", "2026-03-01 14:05", "2026-03-01T16:05:00+02:00", "2026-03-01 09:05:00 -0500"]
    same += ["3/1/2026 2:05 PM", "2026-03-02T01:05:00.000+11", "1 March 2026 14:05 UTC"]
    bad = ["2026-03-01 14:05 EST", "2026-03-01 25:00:00", "2026-03-01 14:05 PM"]
    cases = dict.fromkeys(same, datetime(2026, 3, 1, 14, 5)) | dict.fromkeys(bad, INVALID)
    check(Timestamp("v"), cases | {"3/1/2026 12:05 AM": datetime(2026, 3, 1, 0, 5)}, date_order="mdy")


@pytest.mark.parametrize(("proof", "first"), [("13/02/1975", DAY), ("02/13/1975", date(1975, 1, 2))])
def test_the_column_proves_its_date_order(proof, first):
    assert read(Date("v"), ["01/02/1975", proof]) == [first, date(1975, 2, 13)]


@pytest.mark.parametrize("texts", [["01/02/1975"], ["01/02/1975", "13/02/1975", "02/13/1975"]])
def test_an_unproven_date_order_names_the_setting(texts):
    with pytest.raises(DeliveryError, match=r"t.csv, row 2, column v: .* set date_order") as refusal:
        read(Date("v"), texts)
    assert "1975" not in str(refusal.value)


def test_numbers():
    cases = {"7": 7, "-7.5": -7.5, "7,5": 7.5, "1,234.5": 1234.5, "1.234,5": 1234.5, "1 234": 1234, ".5": 0.5}
    cases |= {"1e3": 1000, "0,125": 0.125, "1,234,567": 1234567, "NA": None}
    check(Number("v"), cases | dict.fromkeys(["inf", "1_0", "0x10", "1e999", "7 5", "<5"], INVALID))


def test_whole_numbers_are_not_rounded():
    check(Integer("v"), {"3": 3, "3.0": 3, "3.5": INVALID, "9" * 20: INVALID, "9007199254740993": 2**53 + 1})


@pytest.mark.parametrize(
    ("texts", "settings", "first"),
    [
        (["1,234", "2.5"], {}, 1234),
        (["1,234", "2,5"], {}, 1.234),
        (["1.234", "2,5"], {}, 1234),
        (["1.234"], {}, 1.234),
        (["1,234"], {"decimal_mark": ","}, 1.234),
    ],
)
def test_the_column_or_a_setting_decides_the_decimal_mark(texts, settings, first):
    assert read(Number("v"), texts, **settings)[0] == first


@pytest.mark.parametrize("text", ["1,234", "1.234"])
def test_an_unproven_decimal_mark_names_the_setting(text):
    with pytest.raises(DeliveryError, match="set decimal_mark"):
        read(Number("v"), [text], separator=";")


def test_codes_flags_and_listed_values():
    check(Code("v"), {"007": "007", "1E5": "1E5", "9.07811E+13": INVALID, "9,07811E+13": INVALID, "NA": "NA"})
    check(Boolean("v"), {"Yes": True, "0": False, "maybe": INVALID})
    check(Text("v", values={"male": "M"}, missing=["?"]), {"MALE": "M", "m": "M", "x": INVALID, "?": None})
