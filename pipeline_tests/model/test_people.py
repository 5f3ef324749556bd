"""Who the people are, from declarations alone."""

import pytest

from pipeline import Code, Date, Integer, References, Source, Table, Text
from pipeline.report.reference import reference_of

NAME = Text("name", identifying=True)


def table(name, key, *columns, rules=(), **options):
    columns = [Code(each) if isinstance(each, str) else each for each in columns]
    return Table(name, key=key, columns=columns, rules=rules, **options)


def refers(column, to):
    return References(f"in_{to}_{len(column)}", column, to=to)


def owners(*tables):
    people = Source("own", tables=tables).people
    return {t.name: (owner.people.table, *owner.columns) for t in tables if (owner := people.owner(t))}


@pytest.mark.parametrize(
    ("key", "declared", "person"),
    [
        (["clinic", "patient_id"], None, ["clinic", "patient_id"]),
        (["patient_id", "clinic"], None, ["clinic", "patient_id"]),
        (["clinic", "patient_id"], "person", ["clinic", "patient_id"]),
        (["patient_id", "clinic"], "person", ["patient_id"]),
        (["patient_id", "seen"], None, ["patient_id"]),
        (["clinic", "patient_id", "visit_no"], None, ["clinic", "patient_id"]),
        (["visit_no"], None, ["patient_id"]),
    ],
)
def test_a_person_is_the_whole_key_without_what_tells_their_rows_apart(key, declared, person):
    columns = [Text("clinic"), Code("patient_id", deidentify=declared), Date("seen"), Integer("visit_no")]
    assert owners(table("reg", key, *columns)) == {"reg": ("reg", *person)}


def test_erase_by_names_the_person_and_the_declared_id_is_still_counted_and_shifted_by():
    register = table("reg", ["line"], "line", Code("number", deidentify="person"), NAME, erase_by="line")
    people = Source("own", tables=[register]).people
    assert (people.owner(register).columns, people.person_column(register)) == (("line",), "number")
    assert people.other_ids(register) == ["number"]


def test_each_table_leads_to_the_list_that_it_refers_to():
    tables = [
        table("labs", ["id"], "id", "visit_id"),
        table("visits", ["id"], "id", "who", Text("doctor_name", identifying=True), rules=[refers("who", "cases")]),
        table("cases", ["id"], "id", NAME),
        table("children", ["child_id"], "child_id", "mother", NAME, rules=[refers("mother", "cases")]),
        table("wards", ["id"], "id", Date("opened")),
    ]
    assert owners(*tables) == {
        "cases": ("cases", "id"),
        "visits": ("cases", "who"),
        "children": ("children", "child_id"),
    }
    people = Source("own", tables=tables).people
    assert [(way.columns, way.parent.name) for way in people.ways_to_its_person(tables[0])] == [
        (("visit_id",), "visits")
    ]
    assert (people.reached_from(tables[4]), people.doubts) == (None, [])


def test_columns_share_a_space_by_a_rule_or_a_telling_name_and_never_by_being_called_id():
    wards, people = table("wards", ["id"], "id"), table("people", ["id"], "id", "ward_id", "carer")
    visits = table("visits", ["id"], "id", "person_id", "place", "payer_id", rules=[refers("place", "wards")])
    bills = table("bills", [], "payer_id", "place")
    spaces = Source("own", tables=[wards, people, visits, bills]).people.spaces
    groups = {}
    for each in (wards, people, visits, bills):
        for column in each.columns:
            groups.setdefault(spaces.of(each, column.name), []).append(f"{each.name}.{column.name}")
    assert sorted(groups.values()) == [
        ["people.carer"],
        ["people.id", "visits.person_id"],
        ["visits.id"],
        ["visits.payer_id", "bills.payer_id"],
        ["wards.id", "people.ward_id", "visits.place", "bills.place"],
    ]


@pytest.mark.parametrize(
    ("child", "doubt"),
    [
        (table("t", [], "a", "b", rules=[refers("a", "staff"), References("b", "b", to="staff")]), "several people"),
        (table("t", [], "patient_id"), "is not the whole key of a person"),
    ],
)
def test_what_cannot_be_told_is_said(child, doubt):
    tables = [table("reg", ["clinic", "patient_id"], "clinic", "patient_id"), table("staff", ["id"], "id", NAME), child]
    source = Source("own", tables=tables)
    assert len(source.people.doubts) == 1 and doubt in source.people.doubts[0]
    assert f"`erase` refuses. {source.people.doubts[0]}" in reference_of(source)


def test_describe_prints_the_model():
    tables = [
        table("patients", ["site", "no"], "site", "no", Code("nin", identifying=True), NAME),
        table("visits", ["visit_id"], "visit_id", "site", "no", rules=[refers(["site", "no"], "patients")]),
        table("labs", [], "visit_id"),
        table("wards", ["ward_id"], "ward_id"),
    ]
    said = reference_of(Source("own", tables=tables)).split("## People\n\n")[1].split("\n\n")[0]
    assert said.splitlines() == [
        "- A person is one `site` with `no` of `patients`. They are also found by `nin`.",
        "- A row of `visits` is theirs by its `site` with `no`.",
        "- A row of `labs` is theirs by its `visit_id`, through `visits`.",
        "- Nothing leads from `wards` to a person.",
    ]


@pytest.mark.parametrize(
    ("subjects", "id"),
    [(table("visits", [], "patient_id"), "patient_id"), (table("children", ["no"], "no", NAME, Date("born")), "no")],
)
def test_the_people_whom_a_source_is_about_are_not_its_staff(subjects, id):
    people = Source("own", tables=[table("staff", ["staff_id"], "staff_id", NAME), subjects]).people
    assert people.main_space == people.spaces.of(subjects, id)
