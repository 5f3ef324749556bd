"""`healthpipe ui` in a real browser."""

import shutil

from playwright.sync_api import expect

from pipeline.batches.statuses import batch_statuses
from pipeline_tests.kit import eventually


def test_the_sensor_runs_a_dropped_folder_and_its_failed_check_reads_well(bench, small_export, page):
    bench.settings("settle_seconds = 1")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with bench.serving("ui") as address:
        shutil.copytree(small_export, delivery := bench.root / "july")
        patients = (delivery / "patients.csv").read_text().splitlines()
        (delivery / "patients.csv").write_text("\n".join(patients[:11]))
        with (delivery / "observations.csv").open("r+") as file:
            header, *rows = file
            file.seek(0)
            file.writelines([header, "2026-01-01,<b>*x*</b>,,,1,,1,,\n", *rows])
        delivery.rename(bench.home.inbox("ehr") / "july")
        eventually(lambda: [batch["status"] for batch in batch_statuses(bench.home)] == ["held"])

        page.goto(f"{address}/assets/ehr/silver/observations?view=checks&checkDetail=DQ2")
        for text in (
            "Batch held. The patient id is blank or not among the delivered patients.",
            "over the limit of 10%",
            "An id that the sender could not resolve",
            "<b>*x*</b>",
            "healthpipe sql --batch july",
        ):
            expect(page.get_by_text(text).first).to_be_visible(timeout=90_000)
    assert [url for url in requested if url.startswith("http") and not url.startswith(address)] == []
