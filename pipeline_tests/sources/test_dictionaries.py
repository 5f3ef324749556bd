"""`init --dictionary`: the draft is run, and must find what the team's own rules say."""

import csv
import subprocess
import sys

import pytest

from pipeline.drafting import draft_source
from pipeline.errors import DeliveryError
from pipeline.sources import find_source
from pipeline_tests.engine.reading.test_parts import write_sheets
from pipeline_tests.kit import SHARED, ledger, needs_shared, write_files

pytestmark = pytest.mark.slow
pytest.importorskip("pyxform", reason="the dictionaries extra is not installed")
FOUND = "SELECT table_name, row_number, rule FROM audit.findings ORDER BY ALL"


def drafted(bench, data, dictionary):
    draft = draft_source(bench.home, "own", [data], {}, dictionary).path.read_text()
    return draft, bench.run(find_source(bench.home, "own"), data, set={"hold_above": 1})


@needs_shared
def test_the_survey_gives_what_each_row_means(bench):
    folder = SHARED.parent / "cases" / "survey"
    drafted(bench, folder / "export.csv", folder / "form.xlsx")
    assert bench.sql("SELECT row_number, rule, column_name FROM audit.findings ORDER BY 1") == [
        (3, "constraint_age_months", "age_months"),
        (4, "skipped_muac_cm", "muac_cm"),
        (5, "invalid_value", "village"),
        (6, "required_signs_other", "signs_other"),
        (7, "constraint_signs", "signs"),
    ]


@needs_shared
@pytest.mark.parametrize("project", ["simple", "longitudinal", "repeating-instruments", "checkboxes-1"])
def test_redcaps_own_test_projects_keep_every_row(bench, project):
    folder = SHARED / "redcap" / project
    draft, outcome = drafted(bench, folder / "data.csv", folder / "dictionary.csv")
    with (folder / "data.csv").open(newline="") as file:
        rows = len(list(csv.DictReader(file)))
    assert (ledger(outcome), "Not translated" in draft) == ({"data": (rows, rows, 0, 0)}, False)


REDCAP = """
    field_name,form_name,field_type,field_label,select_choices_or_calculations,text_validation_type_or_show_slider_number,text_validation_min,text_validation_max,identifier,branching_logic,required_field
    record_id,intake,text,Record,,,,,,,
    initials,intake,text,"<b>Initials</b> ""); import os #",,,,,y,,
    sex,intake,radio,Sex,"0, Female | 1, Male",,,,,,y
    pregnant,intake,yesno,Pregnant?,,,,,,[sex] = '0',y
    pain,intake,checkbox,Pain,"1, Head | -1, Unknown",,,,,,
    where,intake,text,Where?,,,,,,[pain(1)] = 1 OR [pregnant] <> "",
    late,intake,text,Late,,,,,,"datediff([seen], 'today', 'd') > 3",y
    seen,bp,text,Seen,,date_dmy,2020-01-01,today,,,
    systolic,bp,text,Systolic,,integer,50,250,,[sex] = '1',y
"""
RECORDS = """
    record_id,redcap_repeat_instrument,redcap_repeat_instance,initials,sex,pregnant,pain___1,pain____1,where,late,intake_complete,seen,systolic,bp_complete
    1,,,AB,0,1,1,0,left,,2,,,
    1,bp,1,,,,,,,,,2021-05-01,300,2
    1,bp,1,,,,,,,,,2021-05-02,120,2
    2,,,CD,1,0,0,1,,,2,,,
    3,,,EF,0,,0,0,left,,2,,,
    4,,,,,,0,0,,,0,,,
    4,bp,1,,,,,,,,,2019-05-01,120,2
    5,,,GH,,,0,0,,,0,,,
    5,,,GH,7,,0,0,,,0,,,
    1,,,AB,1,,0,0,,,2,,,
"""


def test_a_redcap_dictionary(bench):
    folder = write_files(bench.root / "project", dictionary=REDCAP, data=RECORDS)
    draft, _ = drafted(bench, folder, folder / "dictionary.csv")
    assert [(row, rule) for _, row, rule in bench.sql(FOUND)] == [
        (3, "constraint_systolic"),
        (4, "duplicate_key"),
        (5, "skipped_pregnant"),
        (6, "required_pregnant"),
        (6, "skipped_where"),
        (8, "constraint_seen"),
        (9, "required_sex"),
        (10, "invalid_value"),
        (11, "duplicate_key"),
    ]
    assert bench.sql("SELECT sex, pain_1, pain_minus_1 FROM own_clean.data WHERE record_id = '2'") == [
        ("Male", False, True)
    ]
    assert "initials" in find_source(bench.home, "own").tables[0].identifying
    untranslated = [line for line in draft.splitlines() if line.startswith("# Not translated")]
    assert len(untranslated) == 4 and "datediff([seen], 'today', 'd') > 3" in untranslated[0]
    assert "[sex] is not in the same row" in untranslated[2]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "sources"], cwd=bench.home.root, check=True)


FORM = [
    ["type", "name", "label::English (en)", "required", "constraint", "relevant"],
    ["today", "today"],
    ["select_one yn", "consent", "Consent", "yes"],
    ["begin_group", "home", "Home", None, None, "${consent} != 'no'"],
    ["text", "phone", "Phone", None, "regex(., '0[0-9]{3}')"],
    ["date", "due", "Due", None, ". > today() and . <= today() + 30"],
    ["integer", "rooms", "Rooms", "yes", ". div 2 < 5 or ${phone} = ''"],
    ["text", "code", "Code", None, "regex(., '(?!x).*')"],
    ["end_group"],
    ["begin_repeat", "member", "Member"],
    ["integer", "age", "Age", "yes", ". >= 0"],
    ["select_multiple yn", "ticks", "Ticks", None, "count-selected(.) < 2", "${age} > 4"],
    ["text", "job", "Job", None, None, "${rooms} > 1"],
    ["end_repeat"],
]
CHOICES = [["list_name", "name", "label::English (en)"], ["yn", "yes", "Yes"], ["yn", "no", "No"]]
HOMES = [
    ["2026-03-01", "yes", "0123", "2026-03-31", 9, "a"],
    ["2026-03-01", "yes", "123", "2026-03-01", 10, None],
    ["2026-03-01", "no", None, None, 12, None],
    ["2026-03-01", "yes", None, None, None, None],
]
MEMBERS = [[30, 1, 1, "x", 1], [-1, 0, 0, None, 2], [3, 1, 0, None, 1], [40, 0, 1, None, 9]]


@pytest.mark.parametrize(("mark", "key", "parent"), [("/", "_index", "_parent_index"), ("-", "KEY", "PARENT_KEY")])
def test_an_xlsform_with_a_repeat_as_kobo_and_as_central_export_it(bench, mark, key, parent):
    homes = ["today", "consent", *(f"home{mark}{name}" for name in ("phone", "due", "rooms", "code")), key]
    export = write_sheets(
        bench.root / "export.xlsx",
        homes=[homes, *([*row, number] for number, row in enumerate(HOMES, 1))],
        member=[["age", "ticks/yes", "ticks/no", "job", parent], *MEMBERS],
    )
    draft, _ = drafted(bench, export, write_sheets(bench.root / "form.xlsx", survey=FORM, choices=CHOICES))
    assert bench.sql(FOUND) == [
        ("homes", 3, "constraint_due"),
        ("homes", 3, "constraint_phone"),
        ("homes", 3, "constraint_rooms"),
        ("homes", 4, "skipped_rooms"),
        ("homes", 5, "required_rooms"),
        ("member", 2, "constraint_ticks"),
        ("member", 3, "constraint_age"),
        ("member", 3, "homes_not_kept"),
        ("member", 4, "skipped_ticks"),
        ("member", 5, "no_parent"),
    ]
    assert draft.count("# Not translated") == 2 and "(?!x)" in draft and "${rooms} > 1" in draft


def test_a_file_that_is_no_dictionary_or_not_this_datas_is_refused(bench):
    folder = write_files(bench.root / "d", dictionary=REDCAP, other="Record ID (label),Age\n1,2")
    for dictionary, message in (("other.csv", "is no REDCap data dictionary"), ("dictionary.csv", "No sample has")):
        with pytest.raises(DeliveryError, match=message):
            draft_source(bench.home, "own", [folder], {}, folder / dictionary)
