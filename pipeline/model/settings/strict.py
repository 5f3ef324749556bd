"""What every group of settings shares."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


def split_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip(" \"'") for item in value.strip("[]").split(",") if item.strip()]


Texts = Annotated[list[str], BeforeValidator(split_list)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)
