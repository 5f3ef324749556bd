import pandas as pd
import pytest

from pipeline import (
    Correct,
    Exclude,
    Integer,
    Quarantine,
    References,
    Review,
    SamePerson,
    Source,
    Table,
    Text,
    Unique,
    Warn,
)
from pipeline.errors import StepError, UsageError
from pipeline.testing import run
from pipeline_tests.kit import ledger

pytestmark = pytest.mark.usefixtures("tables_only")


def source_with(*rules, key=()):
    return Source("s", hold_above=1, tables=[Table("t", key=key, columns=[Text("id"), Integer("n")], rules=rules)])


def test_the_five_actions(bench):
    source = source_with(
        Exclude("struck", "id = 'x'"),
        Correct("sign", "n < 0", set={"n": "-n"}),
        Quarantine("big", "n > 100", says="Too big"),
        Warn("odd", "n % 2 = 1"),
        Review("zero", "n = 0"),
    )
    outcome = bench.run(source, t="id,n\na,2\nx,oops\nb,-3\nc,101\nd,0\ne,-200\n")
    assert ledger(outcome) == {"t": (6, 3, 2, 1)}
    assert bench.findings() == [
        (3, "struck", "exclude"),
        (4, "odd", "warn"),
        (4, "sign", "correct"),
        (5, "big", "quarantine"),
        (5, "odd", "warn"),
        (6, "zero", "review"),
        (7, "big", "quarantine"),
    ]
    assert bench.sql("SELECT id, n, n_original, _corrected_by FROM s_clean.t ORDER BY 1") == [
        ("a", 2, None, None),
        ("b", 3, "-3", "sign"),
        ("d", 0, None, None),
    ]
    assert bench.sql("SELECT n, _rule, _reason, _stage FROM s_quarantine.t") == [
        ("101", "big", "Too big", "clean"),
        ("-200", "big", "Too big", "clean"),
    ]
    assert bench.sql("SELECT n, _rule FROM s_excluded.t") == [("oops", "struck")]
    assert bench.sql("SELECT rule, row_number, status FROM audit.reviews") == [("zero", 6, "pending")]
    assert bench.sql("SELECT corrected, warned, in_review FROM audit.ledger") == [(1, 1, 1)]


def test_the_first_rule_that_removes_a_row_is_its_reason():
    result = run(source_with(Quarantine("second", "n > 5"), Quarantine("first", "n > 1")), t=[{"n": 9}])
    assert ([f.rule for f in result.findings], result.quarantined("t")[0]["_rule"]) == (["second", "first"], "second")


def test_a_finding_of_a_rule_over_two_columns_records_them_both():
    source = source_with(Warn("short", "length(id) < n"), Unique("copy", ["id", "n"]))
    found = run(source, t=pd.DataFrame({"id": ["a", "bb", "bb"], "n": [3, 1, 1]})).findings
    assert [(f.row, f.column, f.value) for f in found] == [(2, "id, n", "id=a, n=3"), (4, "id, n", "bb|1")]


def test_a_mistyped_column_in_a_test_is_refused():
    with pytest.raises(UsageError, match="no column 'idd'; did you mean 'id'"):
        run(source_with(), t=[{"idd": "a"}])


def test_a_correction_can_rescue_an_unreadable_value():
    source = source_with(
        Correct("words", "raw.n = 'one'", set={"n": "1"}), Correct("none", "n = 999", set={"n": "NULL"})
    )
    kept = run(source, t="id,n\na,one\nb,two\nc,999\n").kept("t")
    assert [(row["id"], row["n"], row["n_original"]) for row in kept] == [("a", 1, "one"), ("c", None, "999")]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [3, 5, 6, 7]),
        ({"keep": "last"}, [4, 5, 6, 7]),
        ({"keep": "none"}, [5, 6, 7]),
        ({"prefer": "n DESC"}, [4, 5, 6, 7]),
        ({"among": "delivered"}, [5, 6, 7]),
        ({"ignore_case": True}, [3, 6, 7]),
    ],
)
def test_uniqueness_is_judged_after_the_row_rules(options, kept):
    source = source_with(Unique("once", ["id"], **options), Quarantine("negative", "n < 0"))
    result = run(source, t="id,n\na,-1\na,1\na,2\nA,3\n,4\n,5\n")
    assert [row["_row"] for row in result.kept("t")] == kept


def test_a_key_is_unique_without_a_rule():
    (copy,) = run(source_with(key=["id"]), t="id,n\na,1\na,2\n").quarantined("t")
    assert (copy["_rule"], copy["_reason"]) == ("duplicate_key", "Another row has the same id (see row 2)")


@pytest.mark.parametrize(
    ("options", "removed"), [({}, [3, 4, 5]), ({"among": "delivered"}, [4, 5]), ({"allow_blank": True}, [3, 4])]
)
def test_references(options, removed):
    parent = Table("p", key=["id"], columns=[Text("id"), Integer("n")])
    child = Table("c", columns=[Text("p"), Text("x")], rules=[References("ref", "p", to="p", **options)])
    result = run(Source("s", tables=[child, parent]), p="id,n\na,1\nb,bad\n", c="p,x\na,1\nb,1\nz,1\n,1\n")
    assert [row["_row"] for row in result.quarantined("c")] == removed


def test_a_placeholder_name_opens_a_linear_number_of_reviews(bench):
    bench.run(source_with(SamePerson("same", ["n"]), key=["id"]), t="id,n\n" + "".join(f"{i},1\n" for i in range(500)))
    assert bench.column("SELECT count(*) FROM audit.reviews") == [499]


def test_a_failing_rule_is_named_and_the_value_is_not(bench):
    with pytest.raises(StepError, match="Rule cast on t failed: Conversion Error") as failure:
        bench.run(source_with(Warn("fine", "n > 1"), Warn("cast", "id::INTEGER > 1")), t="id,n\nJane Doe,1\n")
    assert "Jane" not in str(failure.value)
