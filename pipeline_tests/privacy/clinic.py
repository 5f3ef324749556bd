"""A home in which one person, Zqmary Zqbanda, has left a trace wherever anybody can."""

from datetime import timedelta

from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.running.deliveries import run_delivery
from pipeline.store.exchanges.uploads import new_upload_folder
from pipeline_tests.kit import AS_OF, write_files
from pipeline_tests.workbooks import feedback_for

SOURCE = """
    ID = Code("patient_id", safe="P[0-9]+")
    people = Table("people", key=["patient_id"], version="edited", columns=[
        ID, Text("name", identifying=True), Code("passport", identifying=True), Text("village"), Date("edited"),
        Code("carer_id", optional=True)],
        rules=[SamePerson("neighbours", ["village"]), Unique("one_passport", ["passport"])])
    visits = Table("visits", key=["visit_id"], sender="ward", deleted="gone", columns=[
        Code("visit_id"), ID, Text("ward", safe=True), Number("kg"), Text("note"),
        Boolean("gone", optional=True, publish=False)],
        rules=[References("known", "patient_id", to="people"), Quarantine("heavy", "kg > 300 AND patient_id > ''")])
    labs = Table("labs", key=["lab_id"], optional=True, columns=[Code("lab_id"), Code("visit_id"), Text("result")],
        rules=[References("of_a_visit", "visit_id", to="visits")])
    weights = Derived("weights", layer="gold", reads=["clean.people", "clean.visits"], key=["patient_id"],
        sql="SELECT patient_id, name, max(kg) kg FROM clean.people JOIN clean.visits USING (patient_id) GROUP BY ALL",
        columns=[Code("patient_id"), Text("name"), Number("kg")])
    source = Source("own", tables=[people, visits, labs], derived=[weights], hold_above=1, mode="MODE")
"""
HER_ID = "P700001"
HERS = r"zq(mar|banda|note|heav|line|result|town|later|flag|undone|held|again|back|123456|v[0-9]|l2)|P700001|901\.5"
PEOPLE, VISITS = "patient_id,name,passport,village,edited,carer_id\n", "visit_id,patient_id,ward,kg,note\n"
FULL = {
    "people": PEOPLE
    + "P100001,Ada Phiri,A1,Hill,2026-01-01,\n"
    + "P700001,Zqmary Zqbanda,ZQ123456,Hill,2026-01-01,\n"
    + "P100002,Bo Tembo,B2,Lake,2026-01-01,P700001\n",
    "visits": VISITS
    + "v1,P100001,east,60,\n"
    + "zqv2,P700001,east,61,zqnote\n"
    + "zqv3,P700001,east,901.5,zqheavy\n"
    + "zqv4,P700001,east,700,zqheavier\n"
    + "zqv5,P700001,east,62,zqline,one,two\n"
    + "v6,P100002,east,500,\n"
    + "v7,P100002,east,600,\n",
    "labs": "lab_id,visit_id,result\nl1,v1,fine\nzql2,zqv2,zqresult\n",
}
NIGHT = {
    "people": PEOPLE + "p700001 ,Zqmary Zqmarried,ZQ123456,Zqtown,2026-02-01,\nP100003,Cy Zulu,C3,Bay,2026-02-01,\n",
    "visits": VISITS + "zqv8,P700001,east,63,zqlater\nv9,P100003,east,70,\nzqv10,P700001,east,800,zqflagged\n",
}
UNDONE = {"people": PEOPLE, "visits": VISITS + "zqv11,P700001,east,64,zqundone\nv12,P100001,east,71,\n"}
HELD = {"people": PEOPLE, "visits": VISITS + "zqv13,P700001,east,999,zqheld\nv14,P100001,east,72,\n"}
BY = Signature("Grace", "checked the card")


def with_her_once(bench, mode="merge"):
    source = bench.declare(SOURCE.replace("MODE", mode))
    bench.run(source, batch="full", **FULL)
    release_row(bench.home, "own", "full", "visits", 4, {"kg": "90.15"}, Signature("Grace", "Zqmary's card"))
    return source


def with_her_everywhere(bench, mode="merge"):
    source = with_her_once(bench, mode)
    release_row(bench.home, "own", "full", "visits", 7, {"kg": "50"}, Signature("Grace", "as for P700001"))
    (task,) = list_tasks(bench.home, "own")
    settle_reviews(bench.home, [task["review_id"]], "different", None, BY)
    workbook = feedback_for(bench, source, "east")

    def deliver(name, days, files, folder=None, **settings):
        if mode == "snapshot":
            files = {table: text + files.get(table, "\n").partition("\n")[2] for table, text in FULL.items()}
        folder = write_files(folder or bench.root / "deliveries" / name, **files)
        return run_delivery(bench.home, "own", folder, name, AS_OF + timedelta(days), settings)["status"]

    assert deliver("night", 1, NIGHT | {"visits": VISITS + "zqv0,P700001,east,1,zqreplaced\n"}) == "published"
    deliver("night", 1, NIGHT | {"visits": NIGHT["visits"] + "zqv0,P700001,east,1,zqagain\n"})
    assert deliver("undone", 2, UNDONE, new_upload_folder(bench.home, "own", "grace")) == "published"
    undo_batch(bench.home, "own", "undone", BY)
    assert deliver("held", 3, HELD, hold_above="0.1") == "held"
    return source, workbook
