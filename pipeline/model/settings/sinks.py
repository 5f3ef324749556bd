"""The settings that say where published tables go."""

from typing import Annotated

from pydantic import Field

from pipeline.model.settings.strict import Strict, Texts

SINK_FORMATS = ("csv", "parquet", "xlsx", "duckdb", "postgres", "dhis2", "feedback")
"""Every source has these formats, and adds its own with `exporters`."""
FORMAT_OF_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".xlsx": "xlsx", ".duckdb": "duckdb", ".json": "dhis2"}
"""A path with any other suffix is a folder."""
_UID = "[A-Za-z][A-Za-z0-9]{10}"


class SinkSettings(Strict):
    to: str
    """A sink writes to a path in the home, to a PostgreSQL or DHIS2 URL, or to `env:NAME`, which hides a password."""
    format: str | None = None
    tables: Texts = []
    identifying: bool = True
    deidentify: bool = False
    recipient: str | None = Field(default=None, alias="for")
    smallest_count: int = Field(default=5, ge=2)


class Dhis2Settings(Strict):
    data_elements: dict[str, Annotated[str, Field(pattern=rf"^{_UID}(\.{_UID})?$")]] = {}
    org_units: dict[str, Annotated[str, Field(pattern=f"^{_UID}$")]] = {}
    attribute_option_combo: str | None = Field(default=None, pattern=f"^{_UID}$")
    data_set: str | None = Field(default=None, pattern=f"^{_UID}$")
    mark_complete: bool = False
    token_variable: str = "DHIS2_TOKEN"
    batch_size: int = Field(default=1000, ge=1, le=50_000)
