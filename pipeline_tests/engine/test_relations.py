"""References of several columns, and to another source's table."""

import csv

import dagster as dg
import pytest

from pipeline import Code, Integer, References, Source, Table
from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import erase
from pipeline.errors import DeclarationError, StepError
from pipeline.orchestration.definitions import definitions_for
from pipeline.testing import run
from pipeline.tracing.records import trace_record
from pipeline.trying.rule_changes import apply_rules
from pipeline_tests.kit import moved

pytestmark = pytest.mark.usefixtures("tables_only")

WARD = """
    visits = Table("visits", key=["site", "visit"], deleted="op = 'D'",
        columns=[Code("site"), Integer("visit"), Code("patient_id"), Text("op", publish=False, optional=True)],
        rules=[Quarantine("nobody", "patient_id = 'x'")])
    doses = Table("doses", key=["id"], columns=[Code("id"), Code("place"), Integer("nth"), Integer("mg")],
        rules=[References("stay", ["place", "nth"], to="visits")])
    source = Source("own", tables=[visits, doses], hold_above=1, mode=%r)
"""
VISITS, DOSES = "site,visit,patient_id,op\n", "id,place,nth,mg\n"


def stays(key, columns, **options):
    parent = Table("stays", key=key, columns=[Code("subject_id"), Code("hadm_id"), Integer("days")])
    rule = References("stay", columns, to="stays", **options)
    return Source("own", tables=[parent, Table("doses", columns=[Code("subject_id"), Code("hadm_id")], rules=[rule])])


@pytest.mark.parametrize("key", [["subject_id", "hadm_id"], ["hadm_id", "subject_id"], ["hadm_id"]])
@pytest.mark.parametrize(
    ("options", "held"),
    [({}, [3, 4, 5, 6, 7]), ({"allow_blank": True}, [3, 5, 6, 7]), ({"among": "delivered"}, [3, 4, 6])],
)
def test_the_columns_must_agree_with_one_row(key, options, held):
    """The stay of 3 is unreadable, and that of 4 is in a line that cannot be split."""
    result = run(
        stays(key, ["subject_id", "hadm_id"], **options),
        stays="subject_id,hadm_id,days\n1,10,1\n2,20,1\n3,30,many\n4,40,1,1",
        doses="subject_id,hadm_id\n1,10\n1,20\n1,\n3,30\n9,90\n4,40",
    )
    assert [row["_row"] for row in result.quarantined("doses")] == held
    assert ("subject_id, hadm_id", "1|20") in [(each.column, each.value) for each in result.findings]


@pytest.mark.parametrize(
    ("key", "columns", "said"),
    [
        (["subject_id", "hadm_id"], "hadm_id", r"whose key is \['subject_id', 'hadm_id'\]; give a column for each"),
        ([], "hadm_id", "which needs a key"),
        (["hadm_id"], [], "needs a column"),
        (["hadm_id", "days"], ["subject_id", "hadm_id"], "in another place"),
    ],
)
def test_a_reference_that_does_not_fit_the_key_is_refused(key, columns, said):
    with pytest.raises(DeclarationError, match=said):
        stays(key, columns)


@pytest.mark.slow
def test_a_row_waits_for_its_late_parent_and_leaves_when_that_is_undone(bench):
    source = bench.declare(WARD % "merge")

    def kept():
        return bench.column("SELECT id FROM own_clean.doses ORDER BY 1")

    bench.run(source, batch="n1", visits=VISITS + "A,1,p1,\nB,2,p2,", doses=DOSES + "d1,A,1,5\nd2,A,2,5\nd3,B,1,5")
    bench.run(source, batch="n2", visits=VISITS + "A,2,p1,")
    bench.run(source, batch="n3", doses=DOSES + "d4,A,2,5")
    assert kept() == ["d1", "d2", "d4"]
    undo_batch(bench.home, "own", "n2", Signature("steward"))
    assert kept() == ["d1"]
    bench.run(source, batch="n4", visits=VISITS + "A,1,,D\nB,2,,D", doses=DOSES + "d5,B,2,5")
    assert bench.findings("n4") == [(2, "visits_deleted", "warn"), (2, "deletion", "warn")]


@pytest.mark.slow
@pytest.mark.reports
def test_why_pseudonyms_and_erasure_follow_it(bench):
    files = {"visits": VISITS + "A,1,p1,\nB,1,p2,\nA,2,p2,", "doses": DOSES + "d1,A,1,5\nd2,B,1,6\nd3,A,2,7\nd4,A,1,x"}
    bench.run(source := bench.declare(WARD % "snapshot"), **files)
    (batch,) = trace_record(bench.home, "own", "p1")["batches"]
    assert [sorted(row["row"] for row in table["rows"]) for table in batch["tables"]] == [[2], [2, 5]]

    bench.cli(
        "export", "own", "clean.visits", "clean.doses", "--deidentify", "--for", "uni", "--format", "csv", "--to", "out"
    )
    visits, doses = (
        list(csv.DictReader(next(bench.root.glob(f"out/**/*{t}.csv")).open())) for t in ("visits", "doses")
    )
    assert {(row["place"], row["nth"]) for row in doses} == {(row["site"], row["visit"]) for row in visits}
    assert {row["nth"] for row in doses}.isdisjoint("12")

    erase(bench.home, "own", "p1", "steward", "asked")
    bench.run(source, batch="again", **files | {"doses": files["doses"] + "\nd5,A,1,9"})
    assert bench.column("SELECT id FROM own_raw.doses ORDER BY _row") == [None, "d2", "d3", None, None]


def test_why_follows_a_patient_through_stays_that_are_keyed_by_the_patient_too(bench):
    source = bench.declare("""
        people = Table("people", key=["subject_id"], columns=[Code("subject_id")])
        stays = Table("stays", key=["subject_id", "stay_id"], columns=[Code("subject_id"), Code("stay_id")],
            rules=[References("known", "subject_id", "people")])
        codes = Table("codes", key=["id"], columns=[Code("id"), Code("subject_id"), Code("stay_id")],
            rules=[References("stay", ["subject_id", "stay_id"], "stays")])
        source = Source("own", tables=[people, stays, codes])
    """)
    files = {"stays": "subject_id,stay_id\nP1,H1\nP2,H1", "codes": "id,subject_id,stay_id\nc1,P2,H1\nc2,P1,H1"}
    bench.run(source, people="subject_id\nP1\nP2", **files)
    (batch,) = trace_record(bench.home, "own", "P1")["batches"]
    assert [[row["row"] for row in table["rows"]] for table in batch["tables"]] == [[2], [2], [3]]


CODES = """
    icd = Table("icd", key=["code"], columns=[Code("code", safe=True), Text("title", optional=True)])
    source = Source("codes", tables=[icd])
"""
FEED = """
    cases = Table("cases", key=["id"], columns=[Code("id"), Code("icd", safe=True)], consults=["codes.clean.icd"],
        rules=[References("known", "icd", to=%r),
               Warn("old", "icd IN (SELECT code FROM codes.clean.icd WHERE title = $retired)")])
    source = Source("own", tables=[cases], mode=%r, hold_above=0.5, parameters={"retired": Parameter("retired")})
"""


def cases(bench):
    return bench.column("SELECT id FROM own_clean.cases ORDER BY 1")


def feed(bench, mode="append"):
    codes, own = bench.declare(CODES, "codes"), bench.declare(FEED % ("codes.clean.icd", mode))
    bench.run(codes, batch="v1", icd="code,title\n001,\n002,\n003,retired")
    bench.run(own, batch="may", cases="id,icd\nc1,001\nc2,002\nc3,004")
    bench.run(own, batch="june", cases="id,icd\nc4,003\nc5,001")
    return codes, own


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_rows_are_judged_again_when_the_list_changes(bench, mode):
    codes, own = feed(bench, mode)
    assert (cases(bench), bench.findings("june")) == (["c1", "c2", "c4", "c5"], [(2, "old", "warn")])
    (note,) = bench.run(codes, batch="v2", icd="code,title\n001,\n003,\n004,")["notes"]
    assert "1 row entered, 1 left and 0 changed" in note
    assert (cases(bench), bench.findings("june")) == (["c1", "c3", "c4", "c5"], [])
    assert list(due_for_a_run(bench.home, own)) == []
    changes = moved(undo_batch(bench.home, "codes", "v2", Signature("steward")).changes)
    assert (changes["may", "cases", "left"], changes["may", "cases", "entered"]) == ([4], [3])


def test_a_list_that_would_take_too_much_waits_for_a_person(bench):
    codes, own = feed(bench)
    (note,) = bench.run(codes, batch="v2", icd="code,title\n003,\n008,\n009,")["notes"]
    assert "was not judged again. Readers would lose 3 of the 4" in note
    assert (
        len(cases(bench)) == 4 and "codes.clean.icd has changed since batches may, june" in bench.cli("status").stdout
    )
    assert [batch.name for batch, _ in due_for_a_run(bench.home, own)] == ["may", "june"]
    apply_rules(bench.home, "own", accept=True)
    assert cases(bench) == ["c4"]


def test_a_list_does_not_apply_rules_that_nobody_has_applied(bench):
    codes, _ = feed(bench)
    bench.settings('[own]\nretired = "gone"')
    (note,) = bench.run(codes, batch="v2", icd="code,title\n001,\n003,\n004,")["notes"]
    assert "was not judged again" in note and cases(bench) == ["c1", "c2", "c4", "c5"]


def test_the_list_is_in_the_graph_must_be_published_and_can_be_stood_in_for(bench):
    codes, own = bench.declare(CODES, "codes"), bench.declare(FEED % ("codes.clean.icd", "append"))
    graph = definitions_for(bench.home, [codes, own]).resolve_asset_graph()
    assert dg.AssetKey(["codes", "clean", "icd"]) in graph.get(dg.AssetKey(["own", "clean", "cases"])).parent_keys
    with pytest.raises(StepError, match="not published; run that first"):
        bench.run(own, cases="id,icd\nc1,001")
    result = run(own, {"codes.clean.icd": "code,title\n001,a", "cases": "id,icd\nc1,001\nc2,1"})
    assert [row["id"] for row in result.kept("cases")] == ["c1"]
    for wrong, said in (("codes.clean.icb", "did you mean 'clean.icd'"), ("codes.raw.icd", "a kept or derived table")):
        with pytest.raises(DeclarationError, match=said):
            bench.declare(FEED % (wrong, "append"))
