from villages import VILLAGES

from pipeline import (
    Check,
    Code,
    Correct,
    Date,
    Derived,
    Integer,
    Number,
    Parameter,
    Quarantine,
    Source,
    Table,
    Text,
    Warn,
)

children = Table(
    "children",
    key=["record_id"],
    columns=[
        Code("record_id", required=True),
        Text("child_name", identifying=True),
        Text("village", values=VILLAGES, required=True),
        Date("seen_on"),
        Integer("age_months"),
        Number("muac_cm", about="Arm circumference"),
    ],
    rules=[
        Correct("millimetres", "muac_cm > 50", set={"muac_cm": "muac_cm / 10"}, says="Measured in millimetres"),
        Quarantine("age", "age_months NOT BETWEEN 0 AND 59", says="The child is not under five"),
        Warn("too_young", "muac_cm IS NOT NULL AND age_months < 6", says="Measured, but under six months"),
    ],
)

all_arrived = Check(
    "all_arrived",
    """SELECT sum(screened) AS tallied, (SELECT count(*) FROM raw.children) AS delivered
       FROM clean.tallies HAVING tallied <> delivered""",
    holds=True,
    says="The rows delivered are not those that the teams tallied",
    fix="Ask each team whether its tablet has synced",
)
tallies = Table("tallies", columns=[Text("village", values=VILLAGES), Integer("screened")], rules=[all_arrived])

by_village = Derived(
    "by_village",
    layer="gold",
    reads=["clean.children"],
    sql="""SELECT village, count(*) AS screened, count(*) FILTER (muac_cm < $severe_below) AS severe
           FROM clean.children GROUP BY village""",
    key=["village"],
    columns=[Text("village"), Integer("screened"), Integer("severe")],
)


def share_screened(villages, population):
    joined = population.merge(villages, on="village", how="left")
    return joined.assign(percent=100 * joined.screened.fillna(0) / joined.under_five)


coverage = Derived(
    "coverage",
    layer="gold",
    reads=["gold.by_village", "census.clean.population"],
    function=share_screened,
    key=["village"],
    columns=[Text("village"), Number("percent", required=True, safe=True)],
    rules=[Check("low", "FROM gold.coverage WHERE percent < 30", says="A village was hardly screened")],
)

source = Source(
    "screening",
    tables=[children, tallies],
    derived=[by_village, coverage],
    parameters={"severe_below": Parameter(11.5, "Arm circumference in cm")},
    hold_above=0.25,
)
