"""What the sections of a config share.

The YAML reader leaves every scalar as the text that was typed, and the field's type decides
what it means. That is why `time: 200:00` and `account: 12.10` arrive whole.
"""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


# One string, or a list of them.
Strings = Annotated[list[str], BeforeValidator(as_list)]
AnyCase = BeforeValidator(_lower)

Scalar = int | float | str | bool | None
# By name: the axes of a point, or the params of a case.
Values = dict[str, Scalar]
