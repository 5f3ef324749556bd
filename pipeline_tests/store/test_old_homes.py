"""Homes that released versions wrote. Add one for each new format, and never rewrite an old one.

`format-1` holds the source in faults/clinic.py: batch `old` with row 4 released, `new` undone, and `bad`
held. It also holds two uploads of beneficiaries, whose shared id is an open review.

`format-1-appended` was written by commit 85b8d8a, and its inbox has every delivery:

- `own`, appended, with date_order dmy: `a` has row 3 released with kg=25, `b` repeats the id a1, `c` was over
  the threshold and is accepted, `d` is undone, and `e` is held.
- `labs`: `january` had shrunk and is accepted. Its patient without an id is released as P2.
- `beneficiaries`: Cy of `july` is kept in place of Ada of `june`, where Bo has no real birth date.

`format-2` was written by commit b888353, which also noted every table in `tables.json`:
- `own`, merged by page: `n1`, with row 5 released, `n2`, the returned workbook `mended` for page c, and `n3`.
- `keyless`, appended: `k0`, `k1`, and the returned workbook `k-mended`.
- `beneficiaries`: `first`, `north`, and `flagged`, whose Bo replaces the one of `north`.

`format-2-ehr` is that commit's too: `ehr` as FHIR, merged. `n0` has the patients p and q, p's diabetes and a request
with its Medication, and `n1` has p's A1c of 7.

`format-3-erased` was written by commit ae80892. It erased one person, whose values start with Zq, from the batch
`first` of each of `own`, `reg` and `sites`. Its inbox has those deliveries.
"""

import json
import shutil
import tarfile
from datetime import date
from pathlib import Path

import pytest

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import erase
from pipeline.errors import DeliveryError, UsageError
from pipeline.orchestration.serving import prepare_instance
from pipeline.report import write_reports
from pipeline.sources import find_source
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import require_batch
from pipeline_tests.faults.clinic import SEES_NEW, faults, seen
from pipeline_tests.kit import ROOT, moved
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sources.ehr.test_fhir import a1c, run
from pipeline_tests.workbooks import mend

pytestmark = pytest.mark.slow
VISITS = [
    ("a1", date(2026, 2, 1), 60),
    ("a2", date(2026, 2, 1), 25),
    ("b1", date(2026, 4, 3), 3),
    ("b3", date(2026, 4, 3), 70),
    ("c3", date(2026, 6, 5), 50),
]


def unpack(bench, name, *, opened=True):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as stored:
        stored.extractall(bench.home.root, filter="data")
    if opened:
        Home.locate(bench.home.root)


def registry(bench):
    return bench.column("SELECT first_name FROM beneficiaries_registry.individuals ORDER BY 1")


def visits(bench):
    return bench.sql("SELECT id, day, kg FROM own_clean.visits ORDER BY id")


def decision(bench, kind, batch):
    return bench.column(f"SELECT decision_id FROM audit.decisions WHERE kind = '{kind}' AND batch = '{batch}'")[0]


def test_snapshots_and_uploads_open_whole_and_go_on(bench):
    unpack(bench, "format-1")
    states = {batch["batch"]: batch["status"] for batch in bench.json("status")}
    assert states == {"old": "published", "new": "undone", "bad": "held", "june": "published", "july": "published"}
    assert (seen(bench), faults(bench)) == ((3, 130, 0, 3), [])
    assert registry(bench) == ["Ada", "Bo", "Di"]
    assert [decision["kind"] for decision in bench.json("why", "own", "c")["batches"][0]["decisions"]] == ["release"]
    bench.cli("report", "beneficiaries", "july")

    (task,) = bench.json("review")
    bench.cli("review", task["review_id"], "--keep", "july:2")
    assert registry(bench) == ["Bo", "Cy", "Di"]
    bench.cli("reverse", decision(bench, "undo", "new"))
    assert (seen(bench), faults(bench)) == (SEES_NEW, [])


@pytest.fixture
def old(bench):
    unpack(bench, "format-1-appended")
    return bench


def test_appended_batches_open_whole_and_the_first_night_changes_no_row(old):
    published = dict.fromkeys(["june", "july", "december", "january", *"abc"], "published")
    assert old.states() == published | {"d": "undone", "e": "held"}
    assert (visits(old), registry(old), faults(old)) == (VISITS, ["Cy", "Di"], [])
    assert [hold.topic for hold in require_batch(old.home, "own", "e").holds] == ["threshold visits"]
    for source in (find_source(old.home, name) for name in ("own", "labs")):
        due = [batch.name for batch, _ in due_for_a_run(old.home, source)]
        assert due and [old.run_unattended(source, batch)["changes"] for batch in due] == [[]] * len(due)
        assert list(due_for_a_run(old.home, source)) == []
    assert visits(old) == VISITS


def test_they_take_new_batches_and_decisions_and_keep_their_dates(old):
    old.settings('[own]\ndate_order = "mdy"')
    outcome = old.run(find_source(old.home, "own"), batch="f", visits="id,day,kg\nf1,11/12/2026,5\nf2,,6\nb3,,7")
    assert moved(outcome["changes"]) == {("f", "visits", "entered"): 2}
    new = [("f1", date(2026, 11, 12), 5), ("f2", None, 6)]
    changes = undo_batch(old.home, "own", "a", Signature()).changes
    assert moved(changes) == {("a", "visits", "left"): 2, ("b", "visits", "entered"): [3]}
    assert visits(old) == [("a1", date(2026, 4, 3), 61), *VISITS[2:], *new]

    assert reverse_decision(old.home, decision(old, "accept", "c"), Signature()).status == "held"
    assert accept_batch(old.home, "own", "e", Signature()).status == "published"
    reverse_decision(old.home, decision(old, "undo", "d"), Signature())
    assert (visits(old)[3:], faults(old)) == ([("d1", date(2026, 8, 7), 40), *new], [])


def test_an_old_acceptance_and_an_old_release_are_understood(old):
    labs, inbox = find_source(old.home, "labs"), old.home.inbox("labs")
    assert old.run(labs, inbox / "january", batch="january", as_of=None)["changes"] == []
    files = {name: (inbox / "january" / f"{name}.csv").read_bytes() for name in ("visits", "labs")}
    old.run(labs, batch="february", patients="patient_id,sex,dob\nP1,F,\n,M,1941-12-12\n,F,1990-05-05", **files)
    assert old.column("SELECT dob FROM labs_warehouse.dim_patient WHERE patient_id = 'P2'") == [date(1990, 5, 5)]
    assert reverse_decision(old.home, decision(old, "accept", "january"), Signature()).status == "held"


def test_a_flagged_row_of_an_old_upload_is_corrected_in_a_new_workbook(old):
    source = find_source(old.home, "beneficiaries")
    write_reports(old.home, source, ["june"])
    workbook = shutil.copy(old.home.reports("beneficiaries", "june") / "flagged.xlsx", old.root)
    old.hand_in(source, mend(Path(workbook), {3: {"Date of birth": "1981-01-01"}}))
    assert registry(old) == ["Bo", "Cy", "Di"]


def test_merged_nights_and_returned_workbooks_open_with_the_same_tables_and_keep_them(bench):
    def tables():
        return without_counts_of_what_is_open(json.loads(json.dumps(bench.everything(), default=str)))

    def without_counts_of_what_is_open(tables):
        """Format 2 worked them out in another way. They are checked below, once the batches are judged again."""
        senders = [row[:-3] for row in tables["audit.senders"]]
        return tables | {"audit.senders": senders, "audit.open_findings": []}

    unpack(bench, "format-2")
    stored = json.loads((bench.home.root / "tables.json").read_text()) | {"audit.reporting": []}
    stored = without_counts_of_what_is_open(stored)
    assert (tables(), faults(bench)) == (stored, [])
    assert (bench.home.create().format, tables()) == (4, stored)
    assert bench.sql("SELECT count(*) > 0, count(reason) FROM audit.changes") == [(True, 0)]

    # Taking the first batch out and putting it back judges all the others again.
    for source, first in (("own", "n1"), ("keyless", "k0"), ("beneficiaries", "first")):
        (undo,) = undo_batch(bench.home, source, first, Signature()).decisions
        reverse_decision(bench.home, undo, Signature())
    kept = [name for name in stored if not name.startswith("audit") and "history" not in name]
    now = tables()
    assert {name: now[name] for name in kept} == {name: stored[name] for name in kept}
    assert bench.sql("SELECT batch, record_key FROM audit.open_findings WHERE source = 'own'") == [("n3", "d|2")]

    own = find_source(bench.home, "own")
    assert bench.run_unattended(own, "mended")["changes"] == []
    page = "page,line,clinic,kg\nc,1,Hill,90\nc,2,Hill,51\n"
    outcome = bench.run(own, batch="n4", as_of=date(2026, 7, 9), lines=page)
    assert moved(outcome["changes"]) == {("n4", "lines", "changed"): [3], ("mended", "lines", "left"): [3]}


def test_a_workbook_that_an_older_release_wrote_is_not_taken_for_a_delivery(bench):
    unpack(bench, "format-2")
    with pytest.raises(DeliveryError, match="get a new workbook"):
        bench.hand_in(find_source(bench.home, "own"), bench.home.inbox("own") / "mended.xlsx")


def test_samples_that_format_1_did_not_mask_are_dropped(old):
    judged = [
        json.loads(path.read_text())["facts"] for path in old.home.lake.glob("*/batches/*/steps/judge*/manifest.json")
    ]
    samples = [sample for facts in judged for rule in facts["rules"].values() for sample in rule["samples"]]
    assert samples and not [sample for sample in samples if sample["cells"]]


@pytest.mark.parametrize("edited", [False, True])
def test_dagsters_settings_are_replaced_unless_edited(bench, edited):
    unpack(bench, "format-1", opened=False)
    shipped = (ROOT / "pipeline" / "orchestration" / "dagster.yaml").read_text()
    old = "# Dagster's instance settings. healthpipe wrote this file once, and will not change it.\n" + "".join(
        line for line in shipped.splitlines(keepends=True) if "#" not in line and "python_log" not in line
    )
    (settings := bench.home.dagster_folder() / "dagster.yaml").write_text(old := f"{old}# Ours\n" if edited else old)
    assert (prepare_instance(Home.locate(bench.home.root)) / settings.name).read_text() == (old if edited else shipped)


def test_decisions_that_were_lost_before_the_upgrade_are_noticed(old):
    next(path for path in old.home.root.glob("decisions/own/*") if '"undo"' in path.read_text()).unlink()
    assert [fault.problem for fault in faults(old)] == ["lacks a decision"]
    assert "lacks a decision" in old.cli("run", "own", old.home.inbox("own") / "d.csv", expect=1).stderr
    assert visits(old) == VISITS


def test_an_ehr_that_was_published_with_fewer_columns_and_tables_is_traced_and_merged_onto(bench):
    unpack(bench, "format-2-ehr")
    assert "last A1c on 1 June 2026" in bench.cli("why", "p").stdout
    assert "no diabetes code" in bench.cli("why", "q").stdout
    outcome = run(
        bench, a1c("new", 8, effectiveDateTime="2026-06-20"), batch="n2", as_of=date(2026, 7, 3), mode="merge"
    )
    gold = bench.sql("SELECT patient_id, last_a1c_value, active_medication_count FROM ehr_gold.care_gap_a1c")
    assert (outcome["status"], gold) == ("published", [("p", 8, 1)])
    assert [change for change in outcome["changes"] if change["change"] == "left"] == []


def test_an_upgrade_writes_the_reports_again_and_says_what_is_left(bench):
    unpack(bench, "format-2", opened=False)
    for folder in (reports := bench.home.reports("own", "n1"), bench.home.root / "dagster" / "history"):
        folder.mkdir(parents=True)
    for name in ("report.html", "ledger.json"):
        (reports / name).write_text("Zqmary_Banda.json")
    assert f"delete {bench.home.root}/dagster/history" in bench.cli("status").stderr
    assert files_with("zqmary", reports) == {} and "n1" in (reports / "report.html").read_text()
    assert bench.cli("status").stderr == ""


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_person_is_erased_from_an_older_home(bench, name):
    unpack(bench, name)
    kept = "SELECT record_id FROM beneficiaries_registry.individuals ORDER BY first_name"
    first, *others, id = bench.column(kept)
    if name == "format-1":  # A copy of her id waits in an open review, and would be published unseen.
        with pytest.raises(UsageError, match="would be published in their place"):
            erase(bench.home, "beneficiaries", first, "Grace", "asked")
    erase(bench.home, "beneficiaries", id, "Grace", "asked")
    assert bench.column(kept) == [first, *others]
    assert files_with(id, bench.home.lake, bench.home.root / "decisions") == {}
    bench.cli("verify")


@pytest.mark.usefixtures("tables_only")
def test_people_who_were_erased_in_format_3_stay_out(bench):
    unpack(bench, "format-3-erased")
    assert list(due_for_a_run(bench.home, find_source(bench.home, "own"))) == []  # The upgrade asks for no run.
    shutil.move(bench.home.root / "inbox", sent := bench.root / "sent")
    with (sent / "own/first/people.csv").open("a") as people:
        people.write("4711.0,Zqbo\n")
    for name in ("own", "reg", "sites"):
        assert bench.run(find_source(bench.home, name), sent / name / "first", batch="again")["status"] == "published"
    tables = ("own_clean.people", "own_clean.staff", "reg_clean.lines", "sites_clean.cases")
    assert [bench.column(f"SELECT name FROM {table}") for table in tables] == [["Ada"], ["Nurse"], ["Di"], ["Flo"]]
    assert files_with("zq(bo|result|cy|ed)", bench.home.root) == {}
