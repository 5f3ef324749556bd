"""Files, sheets, folders and batches that are named after a person."""

import json
import shutil
import zipfile

import openpyxl
import pytest

from pipeline.batches.arrival.pending import register_inbox
from pipeline.errors import UsageError
from pipeline.running.deliveries import run_delivery
from pipeline.sources import find_source
from pipeline_tests.console.site import serving
from pipeline_tests.kit import AS_OF, SHARED, needs_shared, write_files
from pipeline_tests.orchestration.operator import Dagster
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow

OWN = """
    source = Source("own", hold_above=1, mode="append", tables=[Table("results", files=["*"], sheets=["*"],
        key=["lab_id"], columns=[Code("lab_id"), Code("patient_id"), Text("name", identifying=True), Number("kg")],
        rules=[Quarantine("heavy", "kg > 300")])])
"""
HEADER = "lab_id,patient_id,name,kg\n"


def rows(prefix, people, each=1):
    return "".join(
        f"{prefix}{n}x{k},{prefix}{n},Ada Phiri,{500 if k else 50}\n" for n in range(people) for k in range(each)
    )


def masked_places(bench, source, batch, receiver, said):
    """After a run of the batch in Dagster too."""
    with Dagster(bench, source, stored=True) as dagster:
        dagster.tick()
        dagster.run(batch)
    assert receiver.messages
    (out := bench.root / "out").mkdir(exist_ok=True)
    (out / "said.txt").write_text("".join([*said, bench.cli("status").stdout, json.dumps(receiver.messages)]))
    return [out, bench.home.root / "reports", bench.home.root / "dagster"]


def test_no_masked_place_has_a_name_that_a_few_people_share(bench, receiver):
    source, folder = bench.declare(OWN), bench.root / "january"
    bench.settings(receiver.setting)
    write_files(folder, Kamuzu=HEADER + rows("k", 10, 2), **{"Zqmary O'Banda": HEADER + rows("a", 1, 12)})
    write_files(folder / "Zqfolder", results=HEADER + rows("b", 9, 2))
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.writestr("Zqmémber.csv", HEADER + rows("c", 1, 2) + "k0x0,k0,Ada,50\n")
        archive.writestr("Zqletter.pdf", "%PDF-1.7")
    book = openpyxl.Workbook()
    for title, text in (("Zqsheet", rows("d", 1, 2)), ("Lakeside", rows("e", 10, 2))):
        for line in (HEADER + text).splitlines():
            (book[title] if title in book else book.create_sheet(title)).append(line.split(","))
    book.save(folder / "register.xlsx")

    said = [(held := bench.cli("run", "own", folder, expect=1)).stdout, held.stderr]
    places = masked_places(bench, source, "january", receiver, said)
    with serving(bench.home) as site:
        pages = {who: site.ask(site.sign_in(who), "GET", "/batch/own/january").text for who in ("viewer", "steward")}
    assert "Zq" not in pages["viewer"] and "Zqmary" in pages["steward"]
    bench.cli("accept", "own", "january")
    run_export(bench, source, to="out/masked", tables=["*.*"], identifying=False)
    assert files_with("zq(mary|folder|m.{1,6}mber|letter|sheet)", *places) == {}

    report = (bench.home.reports("own", "january") / "report.html").read_text()
    assert all(
        name in report for name in ("Kamuzu.csv", "Lakeside", "file 3", "sheet number 2", "healthpipe files own")
    )
    assert bench.json("files", "own", "january").items() >= {
        "file 4": "Zqmary O'Banda.csv", "file 5": "all.zip/Zqletter.pdf", "sheet number 2": "Zqsheet"
    }.items()  # fmt: skip


@needs_shared
def test_bundles_that_are_named_as_synthea_names_them(bench, receiver):
    (folder := bench.root / "bundles").mkdir()
    whole, cut = sorted((SHARED / "fhir" / "bundles").iterdir(), key=lambda path: path.stat().st_size)[:2]
    shutil.copy(whole, folder / f"Zqmary697_Banda12_{whole.name}")
    (folder / f"Zqcut_Tembo_{cut.name}").write_bytes(cut.read_bytes()[:9000])
    bench.settings(receiver.setting)
    said = [(held := bench.cli("run", "ehr", folder, expect=1)).stdout, held.stderr]
    assert "file 1 is not a whole FHIR Bundle" in receiver.messages[0]["message"]
    source = find_source(bench.home, "ehr")
    places = masked_places(bench, source, "bundles", receiver, said)
    bench.cli("accept", "ehr", "bundles")
    run_export(bench, source, to="out/masked", identifying=False)
    assert run_delivery(bench.home, "ehr", next(folder.glob("Zqmary*")), as_of=AS_OF)["batch"] == "delivery"
    assert files_with("zq(mary|cut)", *places) == {}


@pytest.mark.parametrize(
    ("name", "people", "batch"),
    [
        ("ada", 2, "delivery"),
        ("results-pat0", 1, "delivery"),
        ("Mary Banda", 1, "delivery"),
        ("ada", 10, "ada"),
        ("Phiri, Ada and others", 10, "delivery"),
        ("Kamuzu Central", 2, "Kamuzu Central"),
        ("kamuzu", 1, "kamuzu"),
    ],
)
@pytest.mark.usefixtures("tables_only")
def test_a_batch_is_not_named_after_a_person(bench, name, people, batch):
    source = bench.declare(OWN)
    bench.settings("settle_seconds = 0")
    path = write_files(bench.home.inbox("own"), **{name: HEADER + rows("pat", people)}) / f"{name}.csv"
    register_inbox(bench.home, source)
    assert list(bench.states()) == [batch]
    assert run_delivery(bench.home, "own", path)["batch"] == batch
    if batch != name:
        with pytest.raises(UsageError, match="choose another"):
            run_delivery(bench.home, "own", path, name)
