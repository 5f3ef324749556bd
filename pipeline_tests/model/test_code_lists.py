"""The layouts are those of FHIR R4's ValueSet, of OpenCodelists' downloads, and of VSAC's sheet of codes."""

import json

import pytest

from pipeline import CodeList, Parameter, Source, Table, Text
from pipeline.errors import UsageError
from pipeline.model.settings.resolving import resolve

SOURCE = Source(
    "own", tables=[Table("t", columns=[Text("c")])], parameters={"own": CodeList("own.csv"), "plain": Parameter(("x",))}
)
CODES = ["J45.0", "007", "90781000119102"]
EXPANSION = {"contains": [{"code": "J45", "abstract": True, "contains": [{"code": code} for code in CODES]}]}
VALUE_SET = {"resourceType": "ValueSet", "url": "http://example.org/ValueSet/1.2.3", "expansion": EXPANSION}
BUNDLE = {"entry": [{"resource": VALUE_SET}, {"resource": {"resourceType": "ValueSet", "title": "Other"}}]}
VSAC = "Value Set Name,Asthma\nCode System,SNOMEDCT\n\nExpansion Code List\nCode,Description,Code System\n"


def read(bench, name, content):
    bench.settings("")
    (bench.home.root / "own.csv").write_text("code\n1")
    text = content if isinstance(content, str) else json.dumps(content)
    (bench.home.root / name.partition("#")[0]).write_text(text)
    return resolve(SOURCE, bench.home.settings(), {"plain": name}).parameters


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.json", VALUE_SET),
        ("list.json#1.2.3", BUNDLE),
        ("list.csv", "\ufeffcode,term\r\n" + "".join(f'{code},"Asthma, mild"\r\n' for code in CODES)),
        ("list.CSV", "Term;CTV3ID\n\n" + "".join(f"Asthma; {code} \n" for code in CODES * 2)),
        ("list.csv", VSAC + "".join(f"{code},Asthma,SNOMEDCT\n" for code in CODES)),
    ],
)
def test_any_list_can_be_replaced_by_a_file(bench, name, content):
    assert read(bench, name, content) == {"own": ["1"], "plain": CODES}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("list.json", {"resourceType": "ValueSet", "compose": {}}, "no expansion"),
        ("list.json", VALUE_SET | {"expansion": EXPANSION | {"total": 1000}}, "one page"),
        ("list.json", BUNDLE, "2 of its 2 ValueSets"),
        ("list.json", "[1", "no FHIR ValueSet"),
        ("list.csv", "J45\nJ46", "header 'code'"),
        ("list.csv", "code\n", "no code"),
        ("list.csv", "code\n1\n9.0781E+13", "rounded the code on row 3"),
        ("list.xlsx", "", "save its sheet"),
    ],
)
def test_a_file_that_is_not_a_whole_list_is_refused(bench, name, content, cause):
    with pytest.raises(UsageError, match=rf"Setting 'plain' names .*{cause}"):
        read(bench, name, content)


def test_files_and_codes_add_up_and_a_missing_file_is_named(bench):
    read(bench, "list.json", VALUE_SET)
    assert resolve(SOURCE, bench.home.settings(), {"own": "list.json,z,own.csv"}).own == [*CODES, "z", "1"]
    with pytest.raises(UsageError, match=r"gone\.csv.*starts from the home"):
        resolve(SOURCE, bench.home.settings(), {"own": "gone.csv"})
