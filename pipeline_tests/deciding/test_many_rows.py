"""One decision about many rows, at the command line and in a browser."""

import re
from datetime import date

import pytest

from pipeline.deciding.batches import reverse_decision
from pipeline.deciding.choosing_rows import Matching
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import reject_correction, release_row
from pipeline.errors import UsageError
from pipeline_tests.console.site import PASSWORD, answered, serving

SOURCE = """
    tests = Table("tests", key=["id"], sender="clinic", period="month", columns=[
        Integer("id"), Text("name", identifying=True), Text("clinic"), Text("month"),
        Date("day", if_invalid="quarantine"), Integer("kg"), Text("ward"),
    ], rules=[Quarantine("heavy", "kg > 300", column="kg", urgent=True), Warn("light", "kg < 2", column="kg"),
              Correct("grams", "kg = 100", set={"kg": "10"}), Warn("odd", "ward <> 'A'", column="ward")])
    source = Source("own", mode="append", tables=[tests], hold_above=1)
"""
HEADER = "id,name,clinic,month,day,kg,ward\n"


def rows(first, count, clinic="Hill", month="202605", day="2026-05-01", kg=50, ward="A"):
    return "".join(f"{id},Zodwa{id},{clinic},{month},{day},{kg},{ward}\n" for id in range(first, first + count))


def kept(bench):
    return bench.column("SELECT id FROM own_clean.tests ORDER BY id")


def test_a_condition_corrects_its_rows_as_one_decision_that_one_reversal_takes_back(bench):
    source = bench.declare(SOURCE)
    bench.run(source, tests=HEADER + rows(1, 3, day="2025-02-30") + rows(4, 1, day="2025-02-31") + rows(5, 1))
    release = ["release", "own", "b1", "tests", "--where", "day = '2025-02-30'", "--value", "day=2025-02-28"]
    assert "3 rows are kept." in bench.cli(*release, "--dry-run").stdout and kept(bench) == [5]
    (decision,) = bench.json(*release)["decisions"]
    assert bench.column("SELECT id FROM own_clean.tests WHERE day = '2025-02-28' ORDER BY id") == [1, 2, 3]
    assert len(list((bench.home.root / "decisions" / "own").iterdir())) == 1
    assert bench.cli("decisions").stdout.count(decision) == 1

    bench.run(source, batch="b2", tests=HEADER + rows(6, 1, day="2025-02-30"))  # It is no standing rule.
    assert kept(bench) == [1, 2, 3, 5]
    bench.cli("erase", "own", "2", "--yes", "--why", "asked")
    assert kept(bench) == [1, 3, 5]
    assert not [path for path in bench.home.root.glob("**/decisions/**/*.json") if "Zodwa2" in path.read_text()]
    bench.cli("reverse", decision)
    assert kept(bench) == [5]
    bench.cli("verify")


@pytest.mark.usefixtures("tables_only")
def test_a_rule_is_overruled_for_all_its_rows_and_the_preview_says_what_readers_get(bench):
    delivery = rows(1, 2, kg=400) + rows(3, 2, day="2025-02-30") + rows(5, 2, kg=1) + rows(7, 2, kg=100)
    bench.run(bench.declare(SOURCE), tests=HEADER + delivery + rows(5, 1))
    place = (bench.home, "own", "b1", "tests")
    foreseen = release_row(*place, Matching(), {}, Signature(dry_run=True), "invalid_value")
    assert foreseen.notes[:2] == ["2 rows are kept.", "In 2 rows, day cannot be read, so readers get it empty."]
    (decision,) = release_row(*place, Matching(), {}, Signature(), "heavy").decisions
    release_row(*place, Matching("id = '6'"), {}, Signature(), "light")
    reject_correction(*place, Matching(), "grams", Signature())
    assert bench.sql("SELECT id, kg FROM own_clean.tests ORDER BY id") == [
        *[(1, 400), (2, 400), (5, 1), (6, 1), (7, 100), (8, 100)]
    ]
    assert bench.column("SELECT record_key FROM audit.open_findings WHERE rule = 'light'") == ["5"]
    reverse_decision(bench.home, decision, Signature())
    assert kept(bench) == [5, 6, 7, 8]

    for where, rule, said in (
        ("id = '99'", None, "No row of tests that matches is quarantined"),
        ("dya = ''", None, "'dya', which is no column there"),
        ("true); SELECT (1", None, "one SQL condition"),
        ("", "duplicate_key", "cannot be kept as it is"),
    ):
        with pytest.raises(UsageError, match=said):
            release_row(*place, Matching(where), {}, Signature(), rule)


def sign_in(page, site, name, address):
    page.context.clear_cookies()
    page.goto(site.url + address)
    page.fill("[name=name]", name)
    page.fill("[name=password]", PASSWORD)
    page.click("main button")


def rows_listed(page):
    count = page.locator("[data-part=rows] tbody").count()
    if page.get_by_role("link", name="Next").count():
        page.get_by_role("link", name="Next").click()
        return count + rows_listed(page)
    return count


@pytest.mark.slow
@pytest.mark.usefixtures("tables_only")
def test_each_figure_leads_to_its_rows_and_a_steward_corrects_thirty_at_once(bench, page):
    source = bench.declare(SOURCE)
    may = rows(1, 18, day="2025-02-30") + rows(20, 25, "Lake", kg=1) + rows(50, 2, kg=400) + rows(60, 10)
    bench.run(source, as_of=date(2026, 6, 5), tests=HEADER + may + rows(70, 1, "Mrs Phiri", ward="Banda"))
    june = rows(100, 12, "Lake", "202606", "2025-02-30") + rows(120, 3, month="202606", day="never", kg=1)
    bench.run(source, batch="b2", as_of=date(2026, 7, 5), tests=HEADER + june + rows(130, 1, month="", kg=1))

    with serving(bench.home) as site:
        sign_in(page, site, "viewer", "/")
        assert page.locator("[data-need]").first.inner_text().startswith("own · Urgent, in 2 rows")
        page.goto(f"{site.url}/source/own")
        links = page.locator("a[data-rows]").evaluate_all("links => links.map(a => [a.href, a.textContent])")
        # In all; by month; by rule, and those that are quarantined; by sender.
        assert sorted(int(figure) for _, figure in links) == sorted([62, 46, 15, 2, 2, 33, 33, 29, 3, 1, 37, 24, 1])
        for address, figure in links:
            page.goto(address)
            assert page.locator("[data-total]").inner_text() == figure
            assert not re.search("(?i)zodwa|phiri|banda|Correct all", page.url + page.content())
            assert rows_listed(page) == int(figure)

        sign_in(page, site, "steward", "/source/own/findings?rule=invalid_value")  # Signing in keeps the filter.
        assert page.locator("[data-total]").inner_text() == "33"
        page.locator("[data-part=values] a").first.click()
        assert rows_listed(page) == 30
        page.fill("[name=text]", "2025-02-28")
        page.get_by_role("button", name="Correct all").click()
        answered(page)
        assert "30 rows are kept." in page.content() and len(kept(bench)) == 37
        page.get_by_role("button", name="Yes, go on").click()
        answered(page)
        assert len(kept(bench)) == 67
        page.get_by_role("link", name="Back to the list").click()
        assert "rule=invalid_value" in page.url and page.locator("[data-total]").inner_text() == "0"

        page.set_viewport_size({"width": 360, "height": 700})
        page.get_by_role("link", name="Decisions").click()
        (reverse,) = page.get_by_role("button", name="Reverse").all()
        assert reverse.bounding_box()["x"] + reverse.bounding_box()["width"] <= 360
        reverse.click()
        answered(page)
        page.get_by_role("button", name="Yes, go on").click()
        answered(page)
        assert len(kept(bench)) == 37


@pytest.mark.slow
@pytest.mark.usefixtures("tables_only")
def test_rows_that_came_after_the_preview_are_shown_before_they_are_decided(bench):
    source = bench.declare(SOURCE)
    bench.run(source, tests=HEADER + rows(1, 2, kg=1))
    with serving(bench.home) as site:
        cookie, address = site.sign_in("steward"), "/source/own/findings/decide?rule=light"
        preview = site.ask(cookie, "POST", address, {"how": "overrule", "preview": "1"}).text
        form = {"how": "overrule", "foreseen": re.search('name="foreseen" value="(.*?)"', preview)[1]}
        bench.run(source, batch="b2", tests=HEADER + rows(3, 1, kg=1))
        assert "Something changed since you looked" in site.ask(cookie, "POST", address, form).text
    assert not bench.sql("FROM audit.decisions")
