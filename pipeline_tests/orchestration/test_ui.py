"""`healthpipe ui` in a real browser, through a source's good and bad nights."""

import csv
import re
import shutil

import pytest
from playwright.sync_api import expect

from pipeline_tests.kit import eventually

pytestmark = pytest.mark.slow
ICONS = {"cancel": "red", "warning_outline": "amber", "check_circle": "green"}
ENCOUNTERS, PUBLISHED = "/assets/ehr/silver/encounters", "/assets/ehr/audit/published"


class Screen:
    def __init__(self, page, address):
        self.page, self.address = page, address

    def open(self, path, *texts):
        self.page.goto(self.address + path)
        self.shows(*texts)

    def shows(self, *texts):
        for text in texts:
            expect(self.page.get_by_text(text).first).to_be_visible(timeout=90_000)

    def checks(self, asset, detail=""):
        """The Checks tab: each check that is not green."""
        self.open(f"{asset}?view=checks&checkDetail={detail}", "Evaluation result")
        labels = self.page.get_by_text(re.compile("^(Succeeded|Failed|Not evaluated|In progress|Skipped)$"))
        listed = """labels => labels.map(label => label.closest('[class*=checkRow i]')).filter(Boolean).map(row =>
            [row.innerText.trim().split('\\n')[0], row.querySelector('[role=img]')?.getAttribute('aria-label')])"""
        rows = eventually(lambda: labels.evaluate_all(listed), 90)  # The list is drawn after the chosen check.
        return {name: ICONS.get(icon, icon) for name, icon in rows if ICONS.get(icon) != "green"}

    def until(self, asset, colours, detail=""):
        eventually(lambda: self.checks(asset, detail) == colours, 120)

    def graph(self):
        """By asset: where its box begins, and its colour."""
        self.page.set_viewport_size({"width": 1500, "height": 2600})  # A box out of sight is not drawn.
        self.open("/locations/healthpipe/asset-groups/ehr", "care_gap_a1c")
        return eventually(self.coloured_boxes, 120)

    def red_assets(self):
        return {text for text, _, colour in self.graph() if colour == "red"}

    def coloured_boxes(self):
        """Nothing until every box has its colour, which arrives a few boxes at a time and after a run ends."""
        boxes = self.page.locator("foreignObject").evaluate_all(
            """nodes => nodes.map(node => [node.innerText ?? node.textContent, Number(node.getAttribute('x')),
                node.innerHTML.match(/(?:accent|background)-(red|yellow|green)/)?.[1]])"""
        )
        return all(colour for _, _, colour in boxes) and boxes


def export_with(small_export, folder, backwards):
    """With every nth encounter ending before it starts."""
    shutil.copytree(small_export, folder)
    header, *rows = csv.reader((folder / "encounters.csv").open())
    for row in rows[::backwards] if backwards else ():
        row[header.index("STOP")], row[header.index("Id")] = "1990-01-01", f"<b>*{row[0][:8]}*</b>"
    with (folder / "encounters.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return folder


def test_every_page_tells_what_needs_a_person(bench, small_export, page):
    def run(name, backwards):
        bench.cli("run", "ehr", export_with(small_export, bench.root / name, backwards))

    bench.settings("settle_seconds = 1\nbuilt_in_sources = ['ehr']")
    inbox, requested = bench.home.inbox("ehr"), []
    page.on("request", lambda request: requested.append(request.url))
    run("warnings", 50)
    with bench.serving("ui") as address:
        screen = Screen(page, address)
        export_with(small_export, bench.root / "held", 3).rename(inbox / "held")
        eventually(lambda: bench.states().get("held") == "held")
        (run_id,) = bench.column("SELECT run_id FROM audit.runs WHERE batch = 'held'")
        screen.open(f"/runs/{run_id}", "Batch held of ehr is held.", "by DQ5", "checkDetail=DQ5", "RUN_FAILURE")
        assert not re.search("Stack Trace|DagsterAssetCheckFailedError", page.inner_text("body"))

        run("clean", 0)
        assert screen.checks(ENCOUNTERS, "DQ5") == {"DQ5": "red"}
        screen.shows(
            "Batch held is held.", "over the limit of 10%", "time zones disagree", "shape <a>*", "job accept_batch"
        )
        page.get_by_role("button", name="Execute all").click()
        screen.shows("Launched run")
        screen.until(ENCOUNTERS, {"DQ5": "red"}, "DQ5")
        screen.shows("Batch held is held.")
        eventually(
            lambda: (
                screen.open(f"{PUBLISHED}?view=partitions", "Failed (1)")
                or page.get_by_text("Materialized (2)").count()
            )
        )
        eventually(lambda: screen.red_assets() >= {"encounters", "published"}, 120)

        shutil.copy(small_export / "encounters.csv", inbox / "held")
        eventually(lambda: bench.states()["held"] == "published")
        screen.until(ENCOUNTERS, {})
        eventually(lambda: not screen.red_assets(), 120)
        nodes = screen.graph()
        columns = [sorted(text for text, x, _ in nodes if x == place) for place in sorted({x for _, x, _ in nodes})]
        tables = ["conditions", "encounters", "medications", "observations", "patients", "procedures"]
        set_aside = sorted([*tables, *(table for table in tables if table != "patients"), "identity_review"])
        assert columns[:5] == [tables, tables, set_aside, ["care_gap_a1c"], ["published"]]

        by_hand = bench.json("run", "ehr", export_with(small_export, bench.root / "worse", 2), expect=1)["run_id"]
        screen.until(ENCOUNTERS, {"DQ5": "red"}, "DQ5")
        screen.open(f"/runs/{by_hand}", "Made outside Dagster.", "by DQ5")
        for name in ("clean", "held", "worse"):
            bench.cli("undo", "ehr", name)
        shutil.copytree(small_export, bench.root / "short", ignore=shutil.ignore_patterns("procedures.csv"))
        (bench.root / "short").rename(inbox / "short")
        eventually(lambda: bench.states().get("short") == "failed")
        screen.until(PUBLISHED, {"all_clear": "red"})
        screen.shows("Batch short is failed.", "lacks procedures.csv")
        screen.until(ENCOUNTERS, {"DQ5": "amber"}, "DQ5")
        screen.shows("In batch warnings:")
        screen.open(PUBLISHED, "readers see", "batch warnings")
        screen.open(f"{PUBLISHED}?view=partitions", "Failed (1)", "Materialized (1)")
    assert [url for url in requested if url.startswith("http") and not url.startswith(address)] == []
    assert "DEBUG" not in (bench.root / "server.log").read_text()
