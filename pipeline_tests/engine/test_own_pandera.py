"""A team's own pandera checks, and contracts for its own code."""

import pandas as pd
import pandera.pandas as pa
import pytest
from pandera.errors import SchemaError

from pipeline import Code, Date, Derived, Integer, PanderaCheck, Source, Table, Text, contract_of
from pipeline.dagster import read_table
from pipeline.errors import HealthpipeError, UsageError
from pipeline.testing import run

pytestmark = pytest.mark.usefixtures("tables_only")

DOSES = "id,name,day,mg\nd1,Abena,2026-01-01,5\nd2,Zawadi,2026-01-02,900\nd3,Chipo,2026-01-03,"


class Doses(pa.DataFrameModel):
    mg: pd.Int64Dtype = pa.Field(le=100, nullable=True)
    day: pa.DateTime = pa.Field(lt=pd.Timestamp("2026-01-03"))

    class Config:
        strict = True


def declared(schema, on_total=None, **options):
    columns = [Code("id"), Text("name", identifying=True), Date("day"), Integer("mg")]
    doses = Table("doses", key=["id"], columns=columns, rules=[PanderaCheck("own", schema, **options)])
    total = Derived(
        "total",
        layer="gold",
        reads=["clean.doses"],
        sql="SELECT sum(mg) AS mg FROM clean.doses",
        columns=[Integer("mg")],
        rules=[PanderaCheck("sum", on_total)] if on_total else [],
    )
    return Source("own", tables=[doses], derived=[total])


@pytest.mark.parametrize(
    ("schema", "rows"),
    [
        (Doses, [3, 4]),
        (Doses.to_schema(), [3, 4]),
        ({"mg": pa.Check.le(100)}, [3]),
        (pa.DataFrameSchema({"mg": pa.Column()}), [4]),
        (pa.Check(lambda frame: frame.name.str.len() < 6), [3]),
        (pa.Check(lambda frame: len(frame) > 3), [None]),
        ({"mg": pa.Check.ge(0)}, []),
    ],
)
def test_a_failing_check_names_its_rows(schema, rows):
    assert sorted(row["_row"] for row in run(declared(schema), doses=DOSES).failing("own")) == rows


def test_a_derived_table_takes_one_too():
    result = run(declared({}, on_total={"mg": pa.Check.lt(900)}), doses=DOSES)
    assert result.failing("sum") == [{"_failed": "mg: less_than(900)", "mg": 905}]


def test_it_holds_a_batch_masks_its_rows_and_is_run_again_when_it_changes(bench):
    outcome = bench.run(declared({"name": pa.Check.str_length(1, 5)}, holds=True), doses=DOSES)
    ((row,),) = (check["first_rows"] for check in outcome["checks"])
    assert (outcome["status"], row["_row"], row["name"]) == ("held", "3", "•••") and "Zawadi" not in str(outcome)
    outcome = bench.run(declared({"name": pa.Check.str_length(1, 6)}, holds=True), doses=DOSES)
    assert (outcome["status"], outcome["steps_run"][0]) == ("published", "check.failing.doses_own")


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ("mg > 0", "needs a DataFrameModel"),
        ({"mgs": pa.Check.ge(0)}, "needs a column 'mgs'; did you mean 'mg'"),
        ({"name": pa.Check(lambda names: names.astype(int) > 0)}, "it raised ValueError.$"),
    ],
)
def test_a_mistake_in_it_is_told_without_a_value(schema, said):
    with pytest.raises(HealthpipeError, match=said) as error:
        run(declared(schema), doses=DOSES).failing("own")
    assert "Abena" not in str(error.value)


def test_an_edit_to_a_model_s_method_is_another_rule(bench):
    text = """
        import pandera.pandas as pa
        class Model(pa.DataFrameModel):
            @pa.dataframe_check
            def small(cls, frame):
                return frame.mg < %d
        source = Source("own", tables=[Table("doses", columns=[Integer("mg")], rules=[PanderaCheck("own", Model)])])
    """
    failing = [bench.run(bench.declare(text % most), doses="mg\n5\n50")["checks"][0]["failing"] for most in (9, 99)]
    assert failing == [1, 0]


@pytest.mark.reports
def test_a_contract_accepts_what_readers_see_and_refuses_what_breaks_it(bench):
    bench.run(source := declared({}), doses=DOSES)
    schema, frame = contract_of(source, "clean.doses"), read_table("own_clean.doses", bench.home.root)
    assert len(schema.validate(frame)) == len(schema.validate(frame[["id", "name", "day", "mg"]].assign(own=1))) == 3
    for broken in (frame.assign(id="d1"), frame.drop(columns="mg")):
        with pytest.raises(SchemaError):
            schema.validate(broken)
    with pytest.raises(UsageError, match=r"did you mean 'gold\.total'"):
        contract_of(source, "gold.totals")
