"""The settings that say where a source's deliveries come from."""

from pydantic import Field

from pipeline.model.strict import Strict


class FetchSettings(Strict):
    origin: str = Field(alias="from")
