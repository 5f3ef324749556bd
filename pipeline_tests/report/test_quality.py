"""The page of quality over time, what the quarantine costs a figure, and urgent rules."""

import json
import re
import shutil
from collections import Counter
from datetime import date

import pytest

from pipeline.report.quality import write_quality_page
from pipeline.sources.ehr import source as ehr
from pipeline_tests.console.site import PASSWORD, serving
from pipeline_tests.workbooks import feedback_for, rows_in

pytestmark = pytest.mark.slow

SOURCE = """
    cases = Table("cases", sender="clinic", period="day", files=["*"],
        columns=[Text("clinic"), Date("day"), Text("name", identifying=True), Integer("age"), Boolean("resistant")],
        rules=[Warn("old", "age > 110", column="age", says="The age is too high"),
               Quarantine("untreated", "resistant", says="The patient is on the wrong drug", urgent=True),
               Unique("twice", ["clinic", "day", "name"])])
    counts = Derived("counts", layer="gold", reads=["clean.cases"],
        sql="SELECT clinic, date_trunc('month', day) AS month, count(*) AS cases FROM clean.cases GROUP BY ALL",
        columns=[Text("clinic"), Date("month"), Integer("cases")])
    source = Source("own", mode="periods", tables=[cases], derived=[counts], hold_above=1,
        indicators=Indicators("gold.counts", facility="clinic", period="month"),
        headlines=[Headline("In all", 'SELECT sum(cases) AS cases, 5 AS fixed FROM gold.counts')])
"""
CLINICS = ("Hill", "Lake", "<i>Ford$x$")
NONE = "\N{EN DASH}"
MARKS = {"on_time": "✓", "late": "late", "missing": "✕", "not_due": "·"}


def rows(clinic, month, *ends):
    """Ten clean rows, and then one for each of these ends."""
    cells = ["30,no"] * 10 + list(ends)
    return [f"{clinic},2025-{month:02}-{day:02},Zodwa{month}x{day},{end}" for day, end in enumerate(cells, 1)]


def send(bench, source, day, lines):
    text = "\n".join(["clinic,day,name,age,resistant", *lines])
    assert bench.run(source, batch=str(day), as_of=day, cases=text)["status"] == "published"


def cells(page, selector):
    every = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(every)


def test_a_year_of_late_missing_and_corrected_reports_reads_as_sql_has_it(bench, page, tables_only):
    """Lake is a month late with each even month, Ford skips June and July, and Hill corrects March."""
    source, ford = bench.declare(SOURCE), CLINICS[2]
    for month in range(1, 13):
        lines = rows("Hill", month, *["x,no"] * (month % 3 == 0), *["200,no"] * (month == 5))
        lines += rows("Lake", month, "40,yes") + rows("Lake", month - 1) * (month > 1) if month % 2 else []
        lines += rows(ford, month) * (month not in (6, 7)) + rows("Hill", 3, "41,no") * (month == 8)
        send(bench, source, date(2025 + month // 12, month % 12 + 1, 10), lines)
    shown = "FROM audit.reporting WHERE period >= '202502'"
    grid = bench.sql(
        f"SELECT sender, period_start, status, due < '2026-01-10', kept, quarantined {shown} ORDER BY 2 DESC"
    )
    due = Counter(status for _, _, status, is_due, *_ in grid if is_due)
    assert due == {"on_time": 23, "late": 5, "missing": 2}
    flagged = dict(bench.sql(f"SELECT period_start, sum(open_findings) {shown} GROUP BY 1"))
    assert sum(flagged.values()) == 9

    with serving(bench.home) as site:
        page.goto(f"{site.url}/sign-in")
        page.fill("[name=name]", "viewer")
        page.fill("[name=password]", PASSWORD)
        page.click("main button")
        page.click("a[href='/source/own']")
        tiles = page.locator("[data-figure]").all_inner_texts()
        in_all = sum(kept + held for *_, kept, held in grid) + 31  # January is off the grid, and has one finding.
        assert [tile.split("\n") for tile in tiles] == [
            ["93.3%", "complete", "28 of 30 reports due"],
            ["82.1%", "on time", "23 of 28 received"],
            [f"{1000 / in_all:.1f}%", "to correct", f"10 of {in_all} rows"],
        ]
        assert cells(page, "[data-part=grid]")[1:] == [
            [clinic, *(MARKS[row[2]] for row in grid if row[0] == clinic)] for clinic in (ford, "Lake", "Hill")
        ]
        for label, on_time, late, missing, delivered, problems, _ in cells(page, "[data-part=slots]")[1:]:
            own = [row for row in grid if f"{row[1]:%b %Y}" == label]
            statuses = [
                str(sum(row[2] == s for row in own)) if own[0][3] else NONE for s in ("on_time", "late", "missing")
            ]
            assert [on_time, late, missing] == statuses
            assert (int(delivered), int(problems)) == (sum(row[4] + row[5] for row in own), flagged[own[0][1]])
        assert [row[1:] for row in cells(page, "[data-part=rules]")[1:]] == [["6", "6"], ["3", "3"], ["1", "0"]]
        by_sender = "SELECT sender, sum(kept + quarantined)::VARCHAR, sum(open_findings)::VARCHAR FROM audit.reporting"
        assert {tuple(row[:3]) for row in cells(page, "[data-part=senders]")[1:]} == set(
            bench.sql(f"{by_sender} GROUP BY 1 HAVING sum(open_findings) > 0")
        )
        (_, *periods), *facilities = cells(page, "[data-indicator=cases]")
        counted = bench.sql("SELECT sender, period, kept, quarantined FROM audit.reporting WHERE kept > 0")
        assert {
            (row[0], p): cell for row in facilities for p, cell in zip(periods, row[1:], strict=True) if cell != NONE
        } == {
            (sender, period): f"{kept} or {kept + held}" if held else str(kept)
            for sender, period, kept, held in counted
        }
        needs = page.locator("[data-need]").all_inner_texts()
        assert needs[:2] == [
            "Urgent, in 6 rows: The patient is on the wrong drug.",
            f"2 reports of cases are missing, from {ford}.",
        ]
        assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True] * 2
        assert not page.locator("script, form[action$=feedback]").count() and "Zodwa" not in page.content()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        cookie = site.sign_in("hill_uploader")
        own = site.ask(cookie, "GET", "/source/own").text
        assert "10 of 10 reports due" in own and not re.search("Lake|Ford|wrong drug|In all", own)
        statuses = [site.ask(cookie, "POST", "/source/own/feedback", {"sender": s}).status for s in ("Hill", "Lake")]
        assert statuses == [200, 403]
        assert site.ask(site.sign_in("elsewhere"), "GET", "/source/own").status == 403
        send(bench, source, date(2026, 1, 11), rows(ford, 6))
        assert "29 of 30 reports due" in site.ask(site.sign_in("viewer"), "GET", "/source/own").text


def test_an_urgent_finding_leads_and_its_row_counts_in_the_second_figure_but_a_copy_does_not(bench, receiver):
    source, lines = bench.declare(SOURCE), rows("Hill", 1, "x,no", "40,yes")
    bench.settings(receiver.setting)
    send(bench, source, date(2025, 2, 1), [*lines, lines[0], "Mrs Phiri,2025-01-05,Zodwa,30,no"])
    report = (bench.home.reports("own", "2025-02-01") / "report.html").read_text()
    assert re.findall('data-code="(.*?)"', report)[0] == "urgent"
    assert re.findall(r"<b>(\d+)</b>(?:cases|fixed)(?:<div[^>]*>or (\d+) with)?", report) == [("11", "13"), ("5", "")]
    (alert,) = receiver.messages
    assert "urgent" in alert["title"] and "wrong drug" in alert["message"] and "Zodwa" not in json.dumps(alert)
    problems = [row["Problems found"] for row in rows_in(feedback_for(bench, source, "Hill")).values()]
    assert [problem.startswith("Urgent:") for problem in problems] == [True, False, False]
    bench.cli("report", "own", "--to", "page.html")
    assert not re.search("(?i)zodwa|phiri|<script|https?:", (bench.root / "page.html").read_text())


def test_a_source_without_periods_goes_by_as_of_date_and_names_its_senders(bench, small_export, tmp_path):
    export = shutil.copytree(small_export, tmp_path / "export")
    header, first, *others = (export / "encounters.csv").read_text().splitlines()
    (export / "encounters.csv").write_text("\n".join([header, first, first, *others]))
    names = dict(line.split(",") for line in (export / "organizations.csv").read_text().splitlines())
    bench.run(ehr, export)
    page, clinic = write_quality_page(bench.home, ehr).read_text(), first.split(",")[4]
    for text in (page, (bench.home.reports("ehr", "b1") / "report.html").read_text()):
        assert names[clinic] in text and f">{clinic}<" not in text
    assert "by as-of date" in page and "<td>2026-07-01</td>" in page
