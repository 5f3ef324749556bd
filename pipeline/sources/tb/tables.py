from dataclasses import replace

from pipeline import Feedback, Table, Text
from pipeline.sources.tb.checks import CHECKS, EXCLUSIONS
from pipeline.sources.tb.columns import COLUMNS


def _padded(name: str, width: int, *, required: bool = False) -> Text:
    """A spreadsheet drops the leading zeros that the page id keeps."""
    restored = f"if(regexp_full_match(raw.{name}, '\\d{{1,{width}}}'), lpad(raw.{name}, {width}, '0'), raw.{name})"
    return Text(
        name, parse=restored, if_invalid="ignore", required=required, optional=not required, safe=f"[0-9]{{1,{width}}}"
    )


register = Table(
    "tb_reg",
    files=["mat_pip_MW_TB_Register_v1", "register"],
    raw_as="base.mat_pip_mw_tb_register_v1",
    text_as="pre_clean.tb_reg_raw",
    typed_as="pre_clean.tb_reg",
    about="Patient records without an Error.",
    key=["record_identifier"],
    merge_by=["page_id"],
    erase_by="record_identifier",  # Two facilities may give out the same registration number.
    period="tb_reg_date",
    consults=["intermediary.books_with_locations"],
    sender="""coalesce(
        (SELECT min(facility) FROM intermediary.books_with_locations book WHERE book.book_number = raw.book_number),
        'Book ' || nullif(regexp_extract(book_number, '^[0-9]{5}$'), '')
    )""",
    feedback=Feedback(
        place="concat('Book ', book_number, ', page ', page_number, ', line ', record_number)",
        leave_out="""action = 'exclude' AND rule <> 'possible_patient' OR rule = 'duplicate-record-check' OR EXISTS (
            FROM clean.tb_reg_checks WHERE implementation_error AND record_identifier = record_key AND tag = rule
                AND field IS NOT DISTINCT FROM column_name
        )""",
    ),
    columns=COLUMNS,
    rules=[*EXCLUSIONS, *CHECKS],
)

books = Table(
    "books",
    optional=True,
    kept_as="intermediary.books_with_locations",
    about="The facility at which each register book is kept.",
    key=["book_number"],
    columns=[
        _padded("book_number", 5, required=True),
        Text("facility", safe=True),
        Text("district", optional=True, safe=True),
        Text("org_unit", optional=True, safe=True),
    ],
)

form_issues = Table(
    "form_issues",
    optional=True,
    about="Known faults of the form or the scanner. A blank field matches every check.",
    merge_by=["tag", "field", "book_number", "page_number"],
    columns=[
        Text("tag", optional=True, safe="[a-z-]+-check"),
        Text("field", optional=True, safe="|".join(column.name for column in COLUMNS)),
        replace(_padded("book_number", 5), deidentify="pseudonym"),
        replace(_padded("page_number", 3), deidentify="omit"),
    ],
)
