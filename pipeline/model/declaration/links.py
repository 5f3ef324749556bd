"""Which column of a reference stands for which column of the table that it refers to."""

from dataclasses import dataclass

from pipeline.errors import DeclarationError
from pipeline.model.declaration.tables import Relation, Table
from pipeline.model.rules.declared import References


@dataclass(frozen=True)
class Link:
    """Describes a reference within one source."""

    rule: References
    parent: Table
    pairs: dict[str, str]
    """Each own column is paired with the parent's. Those of the parent's key come first, in its order."""

    @property
    def naming(self) -> list[str]:
        """Returns the own columns that hold the parent's key. Any others must only agree with the parent."""
        return list(self.pairs)[: len(self.parent.key)]


def paired(rule: References, parent: Relation) -> dict[str, str]:
    """Pairs columns with a key's: by name where they have its names, and else in their order."""
    columns, key = rule.named_columns, list(parent.key)
    others = [column for column in columns if column not in key]
    if key and set(key) <= set(columns) and set(others) <= {c.name for c in parent.columns if c.publish}:
        return {column: column for column in (*key, *others)}
    if len(columns) != len(key):
        advice = f"whose key is {key}; give a column for each of those" if key else "which needs a key"
        raise DeclarationError(f"Rule {rule.id} refers to '{rule.to}', {advice}.")
    if moved := next((c for c, theirs in zip(columns, key, strict=True) if c in key and c != theirs), None):
        raise DeclarationError(f"Rule {rule.id} has '{moved}' in another place than the key of '{rule.to}', {key}.")
    return dict(zip(columns, key, strict=True))
