"""A team's own pandera schema: what it asks, and which rows of a frame break it."""

from collections.abc import Mapping
from copy import deepcopy

import pandas as pd
import pandera.pandas as pandera
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from pipeline.engine.steps.own_code import code_of, file_of
from pipeline.errors import DeclarationError, StepError, suggest
from pipeline.model.rules.declared import PanderaCheck

_OF_A_COLUMN = ("name", "dtype", "nullable", "unique", "required", "regex", "default")


def schema_of(check: PanderaCheck) -> pandera.DataFrameSchema:
    given = check.schema
    if isinstance(given, type) and issubclass(given, pandera.DataFrameModel):
        given = given.to_schema()
    elif isinstance(given, pandera.Check):
        given = pandera.DataFrameSchema(checks=given)
    elif isinstance(given, Mapping) and all(isinstance(each, pandera.Check) for each in given.values()):
        given = pandera.DataFrameSchema({c: pandera.Column(checks=each, nullable=True) for c, each in given.items()})
    if not isinstance(given, pandera.DataFrameSchema):
        raise DeclarationError(
            f"Check {check.id} needs a DataFrameModel, a DataFrameSchema or a Check of pandera.pandas, "
            "or a dict with a Check for each column."
        )
    # The table's own contract has proved its columns and types, and a check takes no row out.
    schema = deepcopy(given)
    schema.coerce, schema.strict, schema.ordered, schema.drop_invalid_rows = True, False, False, False
    return schema


def recipe_of_schema(check: PanderaCheck) -> list[object]:
    schema = schema_of(check)
    recipe: list[object] = [schema.unique, _code_behind(check.schema)]
    for part in (schema, *schema.columns.values()):
        recipe += [str(getattr(part, trait, None)) for trait in _OF_A_COLUMN]
        for each in part.checks:
            asked = {
                name: sorted(map(str, v)) if isinstance(v, set | frozenset) else v
                for name, v in each.statistics.items()
            }
            recipe += [each.name, asked, each.element_wise, each.ignore_na, each.raise_warning]
        recipe += [_code_behind(each._check_fn) for each in part.checks]
        recipe += [_code_behind(each._parser_fn) for each in part.parsers]
    return recipe


def _code_behind(declared: object) -> list[str]:
    """Returns the code of a function, or of a model's methods. Pandera's own is covered by its version."""
    members = [vars(base).values() for base in declared.__mro__] if isinstance(declared, type) else [[declared]]
    functions = (getattr(member, "__func__", member) for each in members for member in each)
    own = (
        f for f in functions if callable(f) and file_of(f) and not str(f.__module__).startswith(("pandera", "typing"))
    )
    return sorted(map(code_of, own))


def failures_in(frame: pd.DataFrame, check: PanderaCheck) -> tuple[pd.DataFrame, list[str]]:
    """Returns the place in the frame and the name of each failure, and the columns that failed.

    No value is in either.
    """
    errors: list[SchemaError] = []
    try:
        schema_of(check).validate(frame, lazy=True)
    except SchemaErrors as failure:
        errors = failure.schema_errors
    except Exception as error:  # It is the team's own program. Its message may quote a patient's value.
        if len(frame):
            raise StepError(f"Check {check.id} failed with {type(error).__name__}.") from None
    found: list[tuple[int | None, str]] = []
    columns: list[str] = []
    for each in errors:
        what = getattr(each.check, "error", None) or getattr(each.check, "name", None) or str(each.check)
        if each.reason_code is SchemaErrorReason.COLUMN_NOT_IN_DATAFRAME:
            absent = str(each.failure_cases)
            raise StepError(f"Check {check.id} needs a column '{absent}'; {suggest(absent, frame.columns)}")
        if not len(frame):  # A check need not cope with an empty table.
            continue
        if each.reason_code is SchemaErrorReason.CHECK_ERROR:
            raise StepError(
                f"Check {check.id} could not run {what}: it raised {str(each.failure_cases).split('(')[0]}."
            )
        column, cases = each.schema.name if isinstance(each.schema, pandera.Column) else None, each.failure_cases
        places = cases["index"].dropna().unique() if isinstance(cases, pd.DataFrame) and "index" in cases else []
        # A check on the whole of a column or frame names no row.
        known: list[int | None] = [int(place) for place in places if pd.api.types.is_number(place)]
        found += [(place, f"{column}: {what}" if column else what) for place in known or [None]]
        columns += [str(column)] if column in frame.columns else []
    failures = pd.DataFrame(found, columns=["_place", "_failed"]).astype({"_place": "Int64", "_failed": "string"})
    return failures.drop_duplicates(), list(dict.fromkeys(columns))
