"""healthpipe. The names exported here are the ones a source is declared with."""

from typing import TYPE_CHECKING

from pipeline.errors import UsageError, suggest
from pipeline.model.columns.types import Boolean, Code, Date, Integer, Number, Text, Timestamp
from pipeline.model.declaration.feedback import Feedback
from pipeline.model.declaration.source import AddRules, CodeList, Headline, Indicators, Parameter, Source
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.rules.damage import Damage
from pipeline.model.rules.declared import (
    Check,
    Correct,
    Exclude,
    LookAlike,
    PanderaCheck,
    Quarantine,
    References,
    Review,
    SamePerson,
    Unique,
    Warn,
)

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

__version__ = "0.2.0"

__all__ = [
    "AddRules",
    "Boolean",
    "Check",
    "Code",
    "CodeList",
    "Correct",
    "Damage",
    "Date",
    "Derived",
    "Exclude",
    "Feedback",
    "Headline",
    "Indicators",
    "Integer",
    "LookAlike",
    "Number",
    "PanderaCheck",
    "Parameter",
    "Quarantine",
    "References",
    "Review",
    "SamePerson",
    "Source",
    "Table",
    "Text",
    "Timestamp",
    "Unique",
    "Warn",
    "contract_of",
]


def contract_of(source: Source, table: str) -> "DataFrameSchema":
    """The contract of one `layer.table`, as a pandera schema."""
    from pipeline.engine.plan import Plan  # These are slow to import.
    from pipeline.engine.steps.contracts import contract_for_frames

    outputs = {output.name: output for step in Plan(source).steps.values() for output in step.outputs if output.fields}
    if table not in outputs:
        raise UsageError(f"Source '{source.name}' has no table '{table}'; {suggest(table, outputs)}")
    return contract_for_frames(outputs[table])
