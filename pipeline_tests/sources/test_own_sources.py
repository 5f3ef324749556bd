"""Sources in the home's `sources` folder, and `init`."""

import re

import pytest

from pipeline.drafting import draft_source
from pipeline.errors import DeclarationError, DeliveryError
from pipeline.orchestration.definitions import definitions_for
from pipeline.sources import find_source, load_sources
from pipeline_tests.kit import ROOT, ledger, write_files

pytestmark = pytest.mark.slow

GOOD = "from pipeline import *\nsource = Source('good', tables=[Table('t', columns=[Text('a')], rules=[RULE])])"
BAD = GOOD.replace("good", "bad")


def declare(bench, **files):
    (bench.home.root / "sources").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (bench.home.root / "sources" / f"{name}.py").write_text(text)


def test_the_docs_rules_become_checks(bench):
    pages = (ROOT / "README.md", ROOT / "docs" / "guides" / "own-source.md")
    vaccines, added = (re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[-1] for page in pages)
    declare(bench, vaccines=vaccines, costs=added)
    checks = definitions_for(bench.home).resolve_asset_graph().asset_check_keys
    assert {"vaccines/clean/doses:before_birth", "ehr/silver/encounters:costly"} <= {c.to_user_string() for c in checks}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source = (", r"bad.py, line 1: '\(' was never closed"),
        ("import os\nsource = Sorce('x')", "bad.py, line 2: NameError"),
        ("x = 1", "declares nothing"),
        (GOOD.replace("good", "ehr").replace("RULE", ""), "name 'ehr' is taken"),
        (GOOD.replace("good", "bad").replace("RULE", "Unique('u', ['b'])"), "line 2: The rule u names column 'b'"),
        (GOOD.replace("good", "bad").replace("RULE", "Warn('w', 'b > 1')"), "bad.py: Rule w on t failed: it names 'b'"),
        (
            GOOD.replace("good", "bad").replace("RULE", "Warn('w', 'a = ')"),
            "Rule w on t failed: its SQL cannot be read",
        ),
        (BAD.replace("RULE", "Warn('w', 'count(a) > 1')"), "Rule w on t failed: it has an aggregate.* declare a Check"),
        (BAD.replace("RULE", "Unique('u', ['a'], prefer=['a DESC'])"), "prefer is text, as in prefer='a DESC'"),
        (BAD.replace("RULE", "Unique('u', 'a')"), r"columns is a list.* as in columns=\['a'\]"),
        (BAD.replace("RULE", "Unique('u', ['a'], keep='newest')"), "keep is 'first' or 'last' or 'none'"),
        (BAD.replace("RULE", "Warn('w', 'true', say='x')"), "line 2: Warn has no option 'say'; did you mean 'says'"),
        (BAD.replace("RULE", "Correct('w', 'true')"), "Correct needs set="),
        (BAD.replace("RULE", "Check('c', 'SELECT b FROM clean.t')"), "Check c on t failed: it names 'b'"),
        (BAD.replace("RULE", "Check('c', 'FROM ehr.silver.patient')"), "did you mean 'silver.patients'"),
    ],
)
def test_a_mistake_is_reported_and_the_other_sources_work(bench, text, message):
    declare(bench, bad=text, good=GOOD.replace("RULE", ""))
    sources, problems = load_sources(bench.home)
    assert {"ehr", "good"} <= {source.name for source in sources}
    assert re.search(message, problems["bad"])
    assert bench.run(find_source(bench.home, "good"), t="a\n1\n")["status"] == "published"
    with pytest.raises(DeclarationError, match=message):
        find_source(bench.home, "bad")


def test_a_broken_source_shows_in_the_graph(bench):
    declare(bench, bad="source = (")
    (spec,) = (s for s in definitions_for(bench.home).resolve_all_asset_specs() if s.group_name == "not_loaded")
    assert "was never closed" in spec.description


def test_a_built_in_source_takes_a_rule_and_never_runs_without_it(bench, small_export):
    rule = "from pipeline import *\nr = AddRules('ehr', 'patients', [Warn('rich', 'income >= $cap')], "
    rule += "parameters={'cap': Parameter(0)})"
    declare(bench, more=rule)
    bench.run(find_source(bench.home, "ehr"), small_export)
    assert bench.sql("SELECT rule, count(*) FROM audit.findings GROUP BY 1") == [("rich", 20)]
    declare(bench, more=rule[:-1])
    with pytest.raises(DeclarationError, match=r"more\.py"):
        find_source(bench.home, "ehr")


def test_init_drafts_types_warnings_and_counts(bench):
    children = "".join(f"C{n};Kid {n};{13 + n % 15}/01/2020;0{2100 + n}\n" for n in range(20))
    visits = "".join(
        f"C{n % 21};2024-01-01 09:30;2024-01-{1 if n else 0:02} 10:00;{10 + n % 5},5;yes\n" for n in range(40)
    )
    visits += "C1;2024-01-02 09:30;2024-01-01 10:00;900;no\n"
    folder = write_files(
        bench.root / "clinic",
        children=f"Children, 2024\nChild ID;Name;Date of birth;Area\n{children}C3;Kid 3;13/01/2020;02100\n",
        visits=f'child_id;start;end;"Weight ""kg""";Fed?\n{visits}',
    )
    draft = draft_source(bench.home, "clinic", [folder], {}).path.read_text()
    for expected in (
        r'Text\("name", identifying=True\)',
        r'Date\("date_of_birth", identifying=True\)',
        r'Code\("area"\)',
        r'Text\("end", header="end"\),\s+Timestamp\("end_date", header="end", if_invalid="warn"',
        r'Boolean\("fed"\)',
        r'Unique\("repeated_child_id", \["child_id"\], action="warn"\),  # hits 1\n',
        r'Warn\("unusual_weight_kg", .*# hits 1\n',
        r'Warn\("order_start_end_date", .*# hits 1\n',
        'date_order="dmy"',
    ):
        assert re.search(expected, draft), draft
    assert "Kid" not in draft
    assert ledger(bench.run(find_source(bench.home, "clinic"), folder)) == {
        "children": (21, 21, 0, 0),
        "visits": (41, 41, 0, 0),
    }


def test_init_does_not_guess_the_order_of_day_and_month(bench):
    folder = write_files(bench.root / "d", t="seen,n\n01/02/2020,1\n")
    with pytest.raises(DeliveryError, match="set date_order"):
        draft_source(bench.home, "s", [folder], {})
    assert 'date_order="mdy"' in draft_source(bench.home, "s", [folder], {"date_order": "mdy"}).path.read_text()


def test_a_source_may_import_its_neighbours_or_be_a_package(bench):
    rule = "Quarantine('listed', f'a IN {CODES}')"
    declare(
        bench,
        codes="CODES = ['x']",
        unused="WARDS = {'a': 1}",
        good=f"from codes import CODES\n{GOOD.replace('RULE', rule)}",
        test_good="from good import source\ndef test_it(): raise SystemExit\nraise SystemExit",
        test_results=f"from good import source as other\n{GOOD.replace('good', 'test_results').replace('RULE', '')}",
    )
    (package := bench.home.root / "sources" / "ward").mkdir()
    (package / "__init__.py").write_text("from .tables import source")
    (package / "tables.py").write_text(GOOD.replace("good", "ward").replace("RULE", ""))
    bench.settings('built_in_sources = ["tb"]')
    sources, problems = load_sources(bench.home)
    assert ([source.name for source in sources], problems) == (["tb", "good", "test_results", "ward"], {})
    assert {key.path[0] for key in definitions_for(bench.home).resolve_all_asset_keys()} == {s.name for s in sources}

    declare(bench, codes="CODES = ['y']")
    bench.run(find_source(bench.home, "good"), t="a\nx\ny\n", set={"hold_above": 1})
    assert bench.column("SELECT a FROM good_clean.t") == ["x"]
    declare(bench, codes="CODES = [")
    assert "codes.py, line 1" in load_sources(bench.home)[1]["good"]


def test_init_sees_repeated_keys_groups_and_unnamed_columns(bench):
    places = ["Port Hospital"] * 5 + ["Port Hopital", "Ward A", "Ward A", "Ward A", "Ward B"]
    rows = "".join(f"C{min(n, 7)},{place},{20 + n},visit_1,x\n" for n, place in enumerate(places))
    folder = write_files(bench.root / "d", cases=f"case_id,hospital,grp_id/age,redcap_event_name\n{rows}")
    draft = draft_source(bench.home, "s", [folder], {}).path.read_text()
    for expected in (
        'Unique("repeated_case_id"',
        'Integer("grp_id_age"',
        'Text("redcap_event_name")',
        "without a header",
    ):
        assert expected in draft, draft
    bench.run(find_source(bench.home, "s"), folder)
    assert bench.sql("SELECT hospital, column_5 FROM s_clean.cases ORDER BY _row") == [(place, "x") for place in places]


def test_init_finds_the_keys_and_references_of_a_relational_export_and_suggests_little(bench):
    def times(n):
        return ",".join(f"2020-01-{day + n % 5:02} 10:00" for day in (2, 9, 1, 3))

    folder = write_files(
        bench.root / "d",
        patients="row_id,subject_id,dod_ssn\n" + "".join(f"{n},{100 + n},2021-03-1{n % 10}\n" for n in range(20)),
        admissions="row_id,subject_id,hadm_id,admitted,left,ed_in,ed_out,died\n"
        + "".join(f"{n},{100 + n % 20},{500 + n},{times(n)},{n % 2}\n" for n in range(24)),
        diagnoses="row_id,subject_id,hadm_id,seq_num\n"
        + "".join(f"{n},{100 + n % 24 % 20},{500 + n % 24},{n % 9}\n" for n in range(60))
        + "60,101,500,1\n",
    )
    draft_source(bench.home, "s", [folder], {})
    tables = {table.name: table for table in find_source(bench.home, "s").tables}
    assert {name: (*table.key, *(rule.id for rule in table.rules)) for name, table in tables.items()} == {
        "patients": ("subject_id", "future_dod_ssn"),
        "admissions": ("hadm_id", "unknown_subject_id", "future_date", "order_admitted_left", "order_ed_in_ed_out"),
        "diagnoses": ("row_id", "unknown_subject_id", "unknown_hadm_id"),
    }
    assert ledger(bench.run(find_source(bench.home, "s"), folder))["diagnoses"] == (61, 61, 0, 0)
