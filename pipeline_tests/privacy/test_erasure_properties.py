"""For drawn schemas: erasing one person leaves every other row as it was, and no byte of theirs.

What is whose is worked out here from the drawn rows, and what is stored is read with DuckDB and pyarrow alone.
"""

import tempfile
from datetime import timedelta
from itertools import product
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.erasure import erase
from pipeline_tests.kit import AS_OF, Bench
from pipeline_tests.privacy.searching import files_with

pytestmark = pytest.mark.slow
MODES = ["snapshot", "append", "merge", "periods"]
TABLES = ["own_clean.people", "own_clean.visits", "own_clean.doses", "lab_clean.results"]


@st.composite
def clinics(draw):
    """Every id is from 1 to 4, so that people, visits, doses and results all share numbers."""
    has_sites = draw(st.booleans())
    keys = list(product(["A", "B"] if has_sites else [""], [1, 2, 3]))
    people = draw(st.lists(st.sampled_from(keys), min_size=3, max_size=4, unique=True))
    visits = dict(enumerate(draw(st.lists(st.sampled_from(people), min_size=4, max_size=4)), 1))
    return {
        "has_sites": has_sites,
        "kind": draw(st.sampled_from(["Integer", "Code"])),
        "id": draw(st.sampled_from(["id", "person_id"])),
        "people": people,
        "visits": visits,
        "doses": dict(enumerate(draw(st.lists(st.sampled_from(list(visits)), min_size=3, max_size=3)), 1)),
        "results": dict(enumerate(draw(st.lists(st.sampled_from(people), min_size=3, max_size=3)), 1)),
        "resent": draw(st.lists(st.sampled_from(list(visits)), min_size=1, max_size=2, unique=True)),
        "erased": visits[draw(st.sampled_from(list(visits)))],
    }


def declare(bench, clinic, mode):
    site, kind, id = ["site"] if clinic["has_sites"] else [], clinic["kind"], clinic["id"]
    person = f'Text("site"), {kind}("who")'
    own = f"""
        people = Table("people", key={[*site, id]},
            columns=[Text("site"), {kind}("{id}"), Text("name", identifying=True)])
        visits = Table("visits", key=["id"], period="day", rules=[References("known", {[*site, "who"]}, to="people")],
            columns=[{kind}("id"), {person}, Date("day"), Text("note")])
        doses = Table("doses", key=["id"], rules=[References("of", "visit", to="visits", action="warn")],
            columns=[{kind}("id"), {kind}("visit"), Text("note")])
        source = Source("own", mode="{mode}", tables=[people, visits, doses], hold_above=1)
    """
    lab = f"""
        results = Table("results", key=["id"], columns=[{kind}("id"), {person}, Text("note")],
            rules=[References("known", {[*site, "who"]}, to="own.clean.people")])
        source = Source("lab", tables=[results], hold_above=1)
    """
    return bench.declare(own), bench.declare(lab, "lab")


def trace_of(person):
    """A text that every row of that person has, and no other."""
    return "zq_{}{}_x".format(*person).lower()


def files_of(clinic, visits):
    def rows(header, lines):
        return "\n".join([header, *(",".join(map(str, line)) for line in lines)])

    whose = clinic["visits"]
    return {
        "people": rows(f"site,{clinic['id']},name", ((*each, trace_of(each)) for each in clinic["people"])),
        "visits": rows("id,site,who,day,note", ((id, *whose[id], "2026-04-01", trace_of(whose[id])) for id in visits)),
        "doses": rows("id,visit,note", ((id, of, trace_of(whose[of])) for id, of in clinic["doses"].items())),
        "results": rows("id,site,who,note", ((id, *of, trace_of(of)) for id, of in clinic["results"].items())),
    }


def published(bench):
    with duckdb.connect(bench.home.root / "warehouse.duckdb", read_only=True) as db:
        return {table: db.execute(f"FROM {table} ORDER BY ALL").fetchall() for table in TABLES}


def check(clinic, mode):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        bench.settings("hold_if_shrunk_by = 1")
        own, lab = declare(bench, clinic, mode)
        for night, visits in enumerate([clinic["visits"], clinic["resent"]]):
            files = files_of(clinic, visits)
            results = files.pop("results")
            assert bench.run(own, batch=f"n{night}", as_of=AS_OF + timedelta(night), **files)["status"] == "published"
        bench.run(lab, batch="l", results=results)
        before, (site, number), trace = published(bench), clinic["erased"], trace_of(clinic["erased"])

        erase(bench.home, "own", f"site={site} {clinic['id']}={number}" if site else str(number), "Grace", "asked")
        assert published(bench) == {table: [row for row in rows if trace not in row] for table, rows in before.items()}
        assert files_with(trace, bench.home.root) == {}


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=2, phases=["generate"])
@given(clinic=clinics())
def test_erasing_one_person_leaves_everybody_else_as_they_were(mode, clinic):
    check(clinic, mode)


@pytest.mark.long
@settings(max_examples=60)
@given(clinic=clinics(), mode=st.sampled_from(MODES))
def test_in_many_more_schemas(clinic, mode):
    check(clinic, mode)
