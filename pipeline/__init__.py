"""healthpipe. The names exported here are the ones a source is declared with."""

from pipeline.model.columns import Boolean, Code, Date, Integer, Number, Text, Timestamp
from pipeline.model.damage import Damage
from pipeline.model.feedback import Feedback
from pipeline.model.rules import (
    Check,
    Correct,
    Exclude,
    LookAlike,
    Quarantine,
    References,
    Review,
    SamePerson,
    Unique,
    Warn,
)
from pipeline.model.source import AddRules, CodeList, Headline, Indicators, Parameter, Source
from pipeline.model.tables import Derived, Table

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
]
