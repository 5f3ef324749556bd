"""The columns that openIMIS allows in every upload, and the households that they describe."""

from pipeline import Check, Code, Derived, Integer, Text

OF_HOUSEHOLDS = [
    Code("group_code", optional="unreported", identifying=True, about="The household."),
    Integer("recipient_info", optional="unreported", about="1 for its primary recipient, 2 for a secondary one."),
    Text(
        "individual_role", optional="unreported", upper=True, safe="(?i:head|spouse|son|daughter|(grand)?(fa|mo)ther)"
    ),
    Text("location_name", optional="unreported", identifying=True),
    Code("location_code", optional="unreported", identifying=True),
]


def _check(id: str, fault: str, says: str, fix: str) -> Check:
    return Check(
        id,
        f"""SELECT last_batch, last_row, members, heads, primary_recipients, group_code
            FROM registry.households WHERE {fault}""",
        says=says,
        cause="A mistyped group_code or role, or a member whose row was flagged and is not in the registry",
        fix=fix,
    )


households = Derived(
    "households",
    layer="registry",
    partial=True,
    about="One row per group_code in a programme, over all its uploads.",
    reads=["registry.individuals"],
    # A programme's schema may give these columns types of its own.
    sql="""SELECT programme, group_code::VARCHAR AS group_code, count(*) AS members,
                  count(*) FILTER (upper(individual_role::VARCHAR) = 'HEAD') AS heads,
                  count(*) FILTER (try_cast(recipient_info AS DOUBLE) = 1) AS primary_recipients,
                  min(location_name) AS location_name, min(location_code) AS location_code,
                  max(_batch) AS last_batch, arg_max(_row, (_batch, _row)) AS last_row
           FROM registry.individuals WHERE group_code IS NOT NULL GROUP BY ALL ORDER BY ALL""",
    key=["programme", "group_code"],
    columns=[
        Text("programme", required=True),
        Text("group_code", required=True),
        Integer("members", required=True),
        Integer("heads", required=True),
        Integer("primary_recipients", required=True),
        Text("location_name"),
        Text("location_code"),
        Text("last_batch", required=True),
        Integer("last_row", required=True, about="With last_batch, where to find one of its members."),
    ],
    rules=[
        _check("no_head", "heads = 0", "A household has no head", "Upload its head, with the individual_role HEAD"),
        _check("several_heads", "heads > 1", "A household has two or more heads", "Give all but one another role"),
        _check(
            "several_primary_recipients",
            "primary_recipients > 1",
            "A household has two or more primary recipients",
            "Leave recipient_info at 1 for only one of them",
        ),
    ],
)
