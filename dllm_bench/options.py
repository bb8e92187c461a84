"""The typed, frozen base of every configurable object."""

import os
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from dllm_bench.blame import explain
from dllm_bench.errors import BenchError, ConfigError, unknown


def first_fault(error: ValidationError, prefix: str) -> str:
    """Pydantic's first complaint as a sentence, with the key as the user would type it."""
    fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ")
    reason = reason[:1].lower() + reason[1:]
    location = [str(part) for part in fault["loc"]]
    if not location:
        return f"Bad {prefix.rstrip('.') or 'settings'}: {reason}."
    key = prefix + location[0]
    whole_key = prefix + ".".join(location)
    if fault["type"] == "extra_forbidden":
        return f"{whole_key} is not a known key."
    if fault["type"] == "missing" and len(location) > 1:
        return f"{whole_key} is required."
    if fault["type"] == "missing":
        return f"{key} is required: pass {key}=..."
    return f"Bad value {key}={fault['input']!r}: {reason}."


class Options(BaseModel):
    """Annotated class attributes are options; unknown keys and wrong values are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _accept_paths_and_refuse_stray_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation is not Any and "bool" not in str(annotation):
            raise ValueError("this is not a true/false option")
        return value

    @classmethod
    def checked(cls, values: dict[str, Any], prefix: str = "") -> Self:
        """Build from `values`; a fault is named as the user would type it, after `prefix`."""
        unknown_keys = [key for key in values if key not in cls.model_fields]
        if unknown_keys:
            valid = [prefix + name for name in cls.model_fields]
            raise unknown("key", f"{prefix}{unknown_keys[0]}", valid)
        try:
            return cls(**values)
        except ValidationError as error:
            raise ConfigError(first_fault(error, prefix)) from None
        except BenchError:
            raise
        except Exception as error:  # a user's class may have validators, or its own __init__
            cause = explain(error, cls.__module__)
            raise ConfigError(f"Cannot build {cls.__name__}: {cause}.") from error
