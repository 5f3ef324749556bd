"""`healthpipe ui` in a real browser, through a backlog, the schedule, an alert, a sink and decisions."""

import re

import pytest
from playwright.sync_api import expect

from pipeline_tests.kit import eventually, write_files
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow
ICONS = {"cancel": "red", "warning_outline": "amber", "check_circle": "green"}
PEOPLE, PUBLISHED = "/assets/own/clean/people", "/assets/own/audit/published"
STATES = {"a_held": "held", "b_clean": "published", "nightly": "published"}
SOURCE = """
    people = Table("people", key=["id"], columns=[Text("id"), Integer("n")],
        rules=[Quarantine("big", "n > 9", cause="A slip")])
    source = Source("own", mode="append", tables=[people])
"""
SETTINGS = """settle_seconds = 1
built_in_sources = []
[own]
schedule = "* * * * *"
[own.sinks.copy]
to = "out"
format = "csv"
"""


class Screen:
    def __init__(self, page, address, dagster):
        self.page, self.address, self.dagster = page, address, dagster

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
        """The instance is asked first, since to load the page again and again holds up the awaited run."""
        stored = {(f"{asset.split('/')[-1]} {check}", colour) for check, colour in colours.items()}
        eventually(lambda: stored <= self.dagster.colours().items(), 120)
        eventually(lambda: self.checks(asset, detail) == colours, 120)

    def row_count(self, asset):
        self.open(asset, "Row count")
        return int(re.search(r"Row count\s+(\d+)", self.page.inner_text("body"))[1])

    def red_assets(self):
        self.page.set_viewport_size({"width": 2600, "height": 1500})  # A box out of sight is not drawn.
        self.open(f"{PUBLISHED}?view=lineage&lineageScope=upstream&lineageDepth=2", "quarantine")
        return {name for name, colour in eventually(self.coloured_boxes, 120) if colour == "red"}

    def coloured_boxes(self):
        """Nothing until every asset has its colour, which arrives a few boxes at a time and after a run ends."""
        boxes = self.page.locator("foreignObject").evaluate_all(
            """nodes => nodes.map(node => [node.firstElementChild?.innerText.trim().split('\\n')[0],
                [...node.innerHTML.matchAll(/(?:accent|background)-(red|yellow|green)/g)].at(-1)?.[1]])"""
        )
        assets = [(name, colour) for name, colour in boxes if name in ("people", "published")]
        return len(assets) == 4 and all(colour for _, colour in assets) and assets


def people(bad, good):
    return {
        "people": "id,n\n"
        + "".join(f"<b>*{bad}-{good}-{at}*</b>,{10 if at < bad else 1}\n" for at in range(bad + good))
    }


def test_every_page_tells_what_needs_a_person(bench, page, receiver):
    source, inbox, requested = bench.declare(SOURCE), bench.home.inbox("own"), []
    bench.settings(receiver.setting + SETTINGS)
    page.on("request", lambda request: requested.append(request.url))
    bench.run(source, batch="first", **people(1, 19))
    # A backlog, and a batch that only the schedule knows of.
    for name, files in {"a_held": people(3, 3), "b_clean": people(0, 7)}.items():
        write_files(inbox / name, **files)
    bench.register(source, write_files(bench.root / "nightly", **people(2, 28)))

    with bench.serving("ui") as address, Dagster(bench, source, stored=True) as dagster:
        screen = Screen(page, address, dagster)
        eventually(lambda: bench.states().items() >= STATES.items())
        runs = dict(bench.sql("SELECT batch, arg_min(run_id, started_at) FROM audit.runs GROUP BY batch"))
        screen.open(f"/runs/{runs['nightly']}", "own_nightly", "RUN_SUCCESS")
        (alert,) = receiver.messages
        screen.open(alert["message"].split()[-1].partition(":3000")[2], "Batch a_held is held.")
        screen.open(page.locator("a[href*='partition%3Da_held']").first.get_attribute("href"))
        page.locator(f"a[href*='/runs/{runs['a_held']}']").first.click()
        screen.shows("Batch a_held of own is held.", "RUN_FAILURE")
        screen.shows("big fired first in people.csv, on rows 2, 3, 4. Likely cause: A slip.", "shape <a>*")
        assert not re.search("DagsterAssetCheckFailedError|The above exception", page.inner_text("body"))
        hold, form = (page.locator(f"a[href*='{to}']").first.get_attribute("href") for to in ("all_clear", "accept_b"))
        screen.open(hold, "Batch a_held is held.", "big fired first in people.csv")

        screen.until(PEOPLE, {"big": "red"}, "big")
        page.get_by_role("button", name="Execute all").click()
        screen.shows("Launched run")
        screen.until(PEOPLE, {"big": "red"}, "big")
        screen.open(f"{PUBLISHED}?view=partitions", "Failed (1)", "Materialized (3)")
        eventually(lambda: screen.red_assets() >= {"people", "published"}, 120)
        assert (screen.row_count(PEOPLE), screen.row_count("/assets/own/quarantine/people")) == (19 + 7 + 28, 1 + 2)
        screen.open("/assets/own/sink/copy", str(bench.home.root / "out"))
        assert len(next((bench.home.root / "out").glob("*clean*people.csv")).read_text().splitlines()) == 1 + 54

        screen.open(form, "decide_accept_batch", "a_held")
        bench.cli("accept", "own", "a_held")
        bench.cli("undo", "own", "a_held")
        bench.cli("undo", "own", "nightly")
        screen.until(PEOPLE, {"big": "amber"}, "big")
        screen.shows("In batch first:")
        assert (screen.row_count(PEOPLE), screen.red_assets()) == (19 + 7, set())

        # A batch from the command line gets a real run, which can be re-executed once its file is mended.
        bench.cli("run", "own", write_files(bench.root / "worse", **people(5, 1)), expect=1)
        screen.until(PUBLISHED, {"all_clear": "red"})
        screen.open("/runs?q[0]=tag%3Adagster%2Fpartition%3Dworse&view=runs")
        page.get_by_role("link", name="View", exact=True).first.click()
        screen.shows("Batch worse of own is held.", "big fired first in people.csv, on rows 2, 3", "RUN_FAILURE")
        write_files(bench.root / "worse", **people(0, 6))
        page.get_by_role("button", name="Re-execute all").click()
        eventually(lambda: bench.states()["worse"] == "published")
        assert len(receiver.messages) == 2
    assert [url for url in requested if url.startswith("http") and not url.startswith(address)] == []
    assert not re.search("DEBUG|Traceback|Warning", (bench.root / "server.log").read_text())
