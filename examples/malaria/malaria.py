from pipeline import Date, Derived, Integer, Quarantine, Source, Table, Text

weeks = Table(
    "malaria",
    files=["*"],
    sender="facility",
    period="week_ending",
    period_type="monthly",
    columns=[Text("facility", safe=True), Date("week_ending"), Integer("tested"), Integer("positive")],
    rules=[Quarantine("too_many", "positive > tested", column="positive", says="More positive than tested")],
)
by_month = Derived(
    "by_month",
    layer="gold",
    reads=["clean.malaria"],
    sql="SELECT _period AS month, sum(tested) AS tested, sum(positive) AS positive FROM clean.malaria GROUP BY month",
    columns=[Text("month"), Integer("tested"), Integer("positive")],
    key=["month"],
)
source = Source("malaria", mode="periods", tables=[weeks], derived=[by_month])
