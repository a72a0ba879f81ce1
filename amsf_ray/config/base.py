"""The base class of all configuration sections."""

from pydantic import BaseModel, ConfigDict


class BaseConfig(BaseModel):
    """A frozen section. Its fields drive both validation and the settings reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )
