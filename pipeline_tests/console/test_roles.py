"""Each role's work in a browser, from an empty home."""

import json
import os
import re
from tempfile import gettempdir

import openpyxl
import pytest
from playwright.sync_api import expect

from pipeline.sources import tb
from pipeline_tests.console.site import PASSWORD, answered, serving
from pipeline_tests.kit import write_files, write_workbook
from pipeline_tests.workbooks import mend

pytestmark = pytest.mark.slow

SCHEMA = {
    "minimumAge": 18,
    "properties": {
        "national_id": {"type": "string", "uniqueness": True, "pattern": "^[0-9]{10}$"},
        "household_size": {"type": "integer", "minimum": 1, "maximum": 30},
    },
}
HEADER = ["First name", "Last name", "Date of birth", "national_id", "household_size"]
NORTH = [["Grace", "Banda", "1980-01-02", "1000000001", 3], ["Peter", "Phiri", "1975-03-04", "55", 4]]
SOUTH = [["Grace", "Banda", "1980-01-02", "1000000002", 3], ["Mercy", "Tembo", "1990-05-06", "1000000003", 44]]


class Browser:
    def __init__(self, page, site):
        self.page, self.site = page, site

    def become(self, name):
        if self.page.get_by_role("button", name="Sign out").count():
            self.click("Sign out")
        self.page.goto(self.site.url)
        self.page.get_by_label("Name").fill(name)
        self.page.get_by_label("Password").fill(PASSWORD)
        self.click("Sign in")

    def control(self, label):
        return self.page.get_by_role("link", name=label).or_(self.page.get_by_role("button", name=label))

    def click(self, *labels):
        for label in labels:
            self.control(label).first.click()
            answered(self.page)
            assert not re.search(rf"`|--[a-z]|{re.escape(gettempdir())}/|\[0-9\]", self.page.inner_text("main"))

    def sees(self, *texts):
        for text in texts:
            expect(self.page.get_by_text(text).first).to_be_visible(timeout=90_000)
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{re.sub(r'[^a-zA-Z0-9]', '_', texts[0])}.png", full_page=True)

    def download(self, label):
        with self.page.expect_download() as download:
            self.control(label).first.click()
        return openpyxl.load_workbook(download.value.path().open("rb"))

    def upload(self, path):
        self.page.locator("input[name=files]").set_input_files(path)
        self.click("Check and load")


def test_a_team_from_an_empty_home(bench, page):
    def registry():
        return bench.column("SELECT national_id FROM beneficiaries_registry.individuals ORDER BY 1")

    bench.settings("[beneficiaries]\nlook_alikes = true")
    with serving(bench.home) as site:
        user = Browser(page, site)
        user.become("uploader")
        user.click("Upload a file")
        user.sees("Ask a steward to add one")

        user.become("steward")
        (schema := bench.root / "schema.json").write_text(json.dumps(SCHEMA))
        for answer in ("Ten digits.", "There is a programme 'cash' already"):
            user.click("Upload")
            page.get_by_label("Its name").fill("cash")
            page.get_by_label("Its schema").set_input_files(schema)
            user.click("Add the programme")
            user.sees(answer)

        user.become("uploader")
        user.click("Upload", "Template for cash")
        user.sees("1 to 30.", "Aged 18 or more.")
        book = user.download("Get the blank workbook")
        assert "Ten digits." in str(list(book["How to fill in"].values))
        book.save(bench.root / "empty.xlsx")
        user.click("Upload")
        user.upload(bench.root / "empty.xlsx")
        user.sees("empty.xlsx has no rows")
        for row in NORTH:
            book.active.append(row)
        book.save(bench.root / "north.xlsx")
        user.click("Upload")
        user.upload(bench.root / "north.xlsx")
        user.sees("1 of 2 rows were not inserted", "national_id is not ten digits")
        assert not user.control("Undo this batch").count()
        mended = user.download("Get the rows to mend")
        mended.active["F2"] = "1000000009"
        mended.save(bench.root / "mended.xlsx")
        user.upload(bench.root / "mended.xlsx")
        user.sees("1 cell corrected in 1 row, of which 1 is kept now")

        user.become("hill_uploader")
        user.click("north")
        assert "Phiri" not in page.content()
        user.click("Upload")
        user.upload(write_workbook(bench.root / "south.xlsx", [HEADER, *SOUTH]))
        user.sees("Tembo")

        user.become("viewer")
        user.sees("1 case waits for review")
        user.click("south")
        user.sees("Quarantined rows")
        assert "Tembo" not in page.content() and "Unmask" not in page.content()

        user.become("steward")
        user.click("south", "Quarantine of individuals", "Row 3")
        page.get_by_label("household_size").press("Enter")
        user.sees("No value was changed")
        page.go_back()
        user.click("Overrule the rule")
        user.sees("Nothing has changed yet", "would enter (row 3)")
        user.click("Yes, go on", "Reviews")
        user.sees("row 2 of north", "row 2 of south", "Grace Banda")
        user.click("The same person?", "Same person", "Reviews", "One person, twice", "Keep only row 2 of north")
        user.sees("would leave (row 2)")
        user.click("Yes, go on", "Reviews")
        user.sees("Nothing is waiting for review")
        assert registry() == ["1000000001", "1000000003", "1000000009"]
        user.click("Decisions")
        user.sees("Chose the copy to keep")
        user.click("Reverse", "Yes, go on")
        assert "1000000002" in registry()
        user.click("Look up")
        page.get_by_label("Any of its ids").fill("Grace Banda")
        page.get_by_label("Any of its ids").press("Enter")
        user.sees("Not found. Searched")
    assert set(bench.column("SELECT who FROM audit.decisions")) == {"steward", "uploader"}  # Hers is the workbook.


def test_a_facility_does_its_whole_round_trip_on_tb(bench, page):
    def scan(name, *lines):
        header = "Page_ID,Record_number,tb_reg_date,tb_reg_number\n"
        return write_files(bench.root / name, register=header + "\n".join(lines)) / "register.csv"

    def patients():
        return dict(bench.sql("SELECT tb_reg_number, day(tb_reg_date) FROM tb_clean.tb_reg"))

    bench.settings("[tb]\nmode = 'merge'")
    first = scan("june", "A00001001,1,31/02/2026,a", "A00001001,2,02/02/2026,b", "A00002001,1,03/02/2026,c").parent
    bench.run(tb.source, write_files(first, books="book_number,facility\n1,Hill\n2,Lake\n"), batch="june")
    with serving(bench.home) as site:
        user = Browser(page, site)
        user.become("hill_uploader")
        user.click("june")
        user.download("Get the workbook").save(bench.root / "Hill.xlsx")
        for path, answer in (
            (mend(bench.root / "Hill.xlsx", {2: {"tb_reg_date": "21/02/2026"}}), "1 cell corrected in 1 row"),
            (scan("own", "A00001001,1,31/02/2026,a", "A00001001,2,12/02/2026,b"), "Your upload of register.csv"),
            (scan("lakes", "A00002001,1,13/02/2026,c"), "1 of the rows name another sender"),
        ):
            user.click("Upload")
            page.get_by_label("It is for").select_option("tb")
            user.upload(path)
            user.sees(answer)
    assert patients() == {"a": 21, "b": 12, "c": 3}
    assert bench.column("SELECT who FROM audit.decisions") == ["Hill"]
