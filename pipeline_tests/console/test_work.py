"""Long work shows its progress, a form that is sent again does nothing twice, and pages say whom they are about."""

import re

import pytest

from pipeline.console import work
from pipeline.store.disk.locks import locked
from pipeline_tests.console.site import serving
from pipeline_tests.kit import eventually
from pipeline_tests.sources.beneficiaries.office import Office, person

pytestmark = pytest.mark.slow
SOURCE = """
    people = Table("people", key=["id"], sender="ward", rules=[SamePerson("twin", on=["name"])],
        columns=[Code("id"), Text("ward", safe=True), Text("name"), Date("born")])
    source = Source("own", mode="append", hold_above=1, tables=[people])
"""
PEOPLE = "id,ward,name,born\n1,Hill,Ada,\n2,Hill,Ada,\n3,Lake,Bo,never\n"
B = "/batch/own/b1"


@pytest.fixture
def site(bench, monkeypatch):
    monkeypatch.setattr(work, "SECONDS_TO_WAIT", 60)
    bench.run(bench.declare(SOURCE), people=PEOPLE)
    with serving(bench.home) as site:
        cookie = site.sign_in("steward")
        site.send = lambda path, *given: site.ask(cookie, "POST" if given else "GET", path, *given)
        yield site


def form_in(reply):
    return dict(re.findall(r'<input type="hidden" name="(.*?)" value="(.*?)">', reply.text))


def test_a_second_press_gives_the_first_answer(bench, site):
    question = site.send(row := f"{B}/quarantine/people/4", {"preview": "corrected", "cell.born": "1980-01-01"})
    first, second = (site.send(row, form_in(question)) for _ in range(2))
    assert (second.status, second.text) == (200, first.text) and "Recorded as decision" in first.text
    for _ in range(2):
        site.send("/upload", {"target": "own", "once": "1"}, {"people.csv": "id,ward,name,born\n4,Hill,Cy,"})
    assert (len(bench.sql("FROM audit.decisions")), len(bench.states())) == (1, 2)
    site.send("/upload", {"target": "own", "once": "1"}, {"people.csv": "id,ward,name,born\n5,Hill,Di,"})
    assert len(bench.states()) == 3


def test_long_work_shows_its_progress_to_its_owner_alone(bench, site, monkeypatch):
    form = form_in(site.send(f"{B}/undo", {"preview": "1"}))
    monkeypatch.setattr(work, "SECONDS_TO_WAIT", 0)
    with locked(bench.home, "source", "own"):
        (address,) = {site.send(f"{B}/undo", form).headers["Location"] for _ in range(2)}
        eventually(lambda: "Waiting for another run" in site.send(address).text, 30)
        assert site.send(address).headers["Refresh"] == "1"
        assert site.ask(site.sign_in("hill_steward"), "GET", address).status == 400
    eventually(lambda: "Recorded as decision" in site.send(address).text, 60)
    assert bench.column("SELECT kind FROM audit.decisions") == ["undo"]


def test_undo_reverse_and_decisions_name_the_people(bench, site):
    def people(reply):
        return re.findall(r"(Ada|Bo) \(row (\d) of b1\)", reply.text)

    both = [("Ada", "2"), ("Ada", "3")]
    (review,) = bench.column("SELECT review_id FROM audit.reviews")
    site.send(f"/reviews/{review}", {"verdict": "different"})
    assert people(site.send("/decisions")) == both
    assert people(question := site.send(f"{B}/undo", {"preview": "1"})) == both
    assert people(site.send(f"{B}/undo", form_in(question))) == both
    page = site.send(B).text
    (restore,) = re.findall(r'formaction="(.*?)"', page)
    assert "steward undid this batch" in page and people(site.send(restore, {"preview": "1"})) == both
    assert "rows that a decision moves" in bench.column("SELECT page FROM audit.looks")


def test_an_error_tells_a_steward_what_she_can_do(bench, site):
    reply = site.send("/upload", {"target": "own"}, {"people.csv": "id,ward,name,born\n4,Hill,Cy,01/02/1975"})
    pages = reply.text + site.send("/").text
    assert pages.count("write the dates as 2026-01-31") == 2 and not re.search(f"date_order|{bench.root}", pages)


def test_a_facility_is_told_what_is_fixed_and_what_is_left(bench, site):
    bench.settings("[own]\nmode = 'merge'")
    cookie = site.sign_in("hill_uploader")

    def upload(rows):
        reply = site.ask(cookie, "POST", "/upload", {"target": "own"}, {"people.csv": f"id,ward,name,born\n{rows}"})
        return site.ask(cookie, "GET", reply.headers["Location"]).text

    upload("7,Hill,Eve,never\n8,Hill,Flo,never")
    page = upload("7,Hill,Eve,1970-01-01\n8,Hill,Flo,not yet")
    assert "<h1>Your upload of people.csv" in page
    assert "1 of your rows is left to correct" in page and "1 problem that your rows had before is fixed" in page


def test_a_second_uploader_does_not_take_a_file_from_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "SECONDS_TO_WAIT", 60)
    office = Office(tmp_path)
    form, files = {"target": "beneficiaries: cash"}, {"north.csv": "first_name,last_name,dob\nAda,Phiri,never\n"}
    with serving(office.home) as site:
        first = site.sign_in("uploader")
        batch = site.ask(first, "POST", "/upload", form, files).headers["Location"]
        assert (
            "already uploaded this very file" in site.ask(site.sign_in("steward"), "POST", "/upload", form, files).text
        )
        assert "Phiri" in site.ask(first, "GET", batch).text


def test_two_people_with_one_invalid_id_are_corrected_and_not_chosen_between(tmp_path):
    national_id = {"type": "string", "title": "National Identification", "uniqueness": True, "pattern": "^[0-9]{3}$"}
    office = Office(tmp_path, {"properties": {"national_id": national_id}})
    office.upload("list.xlsx", person("Ada", "55"), person("Bo", "55"))
    (review,) = set(office.column("SELECT review_id FROM audit.reviews"))
    with serving(office.home) as site:
        page = site.ask(cookie := site.sign_in("steward"), "GET", f"/reviews/{review}").text
        assert "each needs correcting" in page and "Keep only row" not in page
        for id, address in enumerate(re.findall(r'href="(.*?)">Correct row', page), 101):
            assert site.ask(cookie, "POST", address, {"cell.national_id": id}).status == 200
    assert (office.registry(), office.sql("FROM audit.reviews")) == (["Ada", "Bo"], [])
