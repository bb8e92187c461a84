"""The typed, frozen base of every configurable object."""

import inspect
import os
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from dllm_bench.blame import explain
from dllm_bench.errors import BenchError, ConfigError, unknown
from dllm_bench.released_options import ALWAYS_IN_IDENTITY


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

    def identity_options(self) -> dict[str, Any]:
        """The options as a run's identity holds them: without newer ones at their defaults."""
        always: set[str] = set()
        for cls in type(self).__mro__:
            if cls.__module__.startswith("dllm_bench."):
                always.update(ALWAYS_IN_IDENTITY.get(cls.__name__, "").split())
            else:
                always.update(inspect.get_annotations(cls))
        changed = self.model_dump(mode="json", exclude_defaults=True)
        return {
            k: v for k, v in self.model_dump(mode="json").items() if k in always or k in changed
        }

    @classmethod
    def checked(cls, values: dict[str, Any], prefix: str = "") -> Self:
        """Build from `values`; a fault is named as the user would type it, after `prefix`."""
        for key in values.keys() - cls.model_fields.keys():
            raise unknown("key", f"{prefix}{key}", (prefix + name for name in cls.model_fields))
        try:
            return cls(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            reason = reason[0].lower() + reason[1:]
            if not fault["loc"]:
                raise ConfigError(f"Bad {prefix.rstrip('.') or 'settings'}: {reason}.") from None
            key = f"{prefix}{fault['loc'][0]}"
            if len(fault["loc"]) > 1 and fault["type"] in ("missing", "extra_forbidden"):
                what = "is required" if fault["type"] == "missing" else "is not a known key"
                raise ConfigError(f"{prefix}{'.'.join(map(str, fault['loc']))} {what}.") from None
            if fault["type"] == "missing":
                raise ConfigError(f"{key} is required: pass {key}=...") from None
            raise ConfigError(f"Bad value {key}={fault['input']!r}: {reason}.") from None
        except BenchError:
            raise
        except Exception as error:  # a user's class may have validators, or its own __init__
            cause = explain(error, cls.__module__)
            raise ConfigError(f"Cannot build {cls.__name__}: {cause}.") from error
