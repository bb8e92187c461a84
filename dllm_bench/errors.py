"""Errors whose message is all that a user needs; the command line prints them without a trace."""

import difflib
import os
from collections.abc import Iterable
from textwrap import shorten


class BenchError(Exception):
    """Base of every error that dllm-bench raises on purpose."""


class ConfigError(BenchError, ValueError):
    """A name, key or value that cannot be used."""


class CheckpointError(BenchError):
    """A checkpoint that is missing, damaged or of an unsupported kind."""


class DataError(BenchError):
    """Task data that cannot be found or read."""


class DecodeError(BenchError):
    """A decode that cannot go on: bad logits, no memory, or a decoder that breaks the rules."""

    def __init__(
        self, message: str, by_decoder: bool = False, traceback: str | None = None
    ) -> None:
        super().__init__(message)
        self.by_decoder = by_decoder  # the decoder is at fault, not the model or the machine
        self.traceback = traceback  # as text, which can leave a worker and be stored


class GradingError(BenchError):
    """An answer that could not be graded. It gets no score, and is tried again later."""


class StorageError(BenchError):
    """A run folder that cannot be read, locked or written."""


class DamagedRunError(StorageError):
    """A run whose run.json is cut off or garbled."""


def unknown(what: str, name: str, valid: Iterable[str]) -> ConfigError:
    """An error for a mistyped name, with the nearest valid ones (or all, if none is near)."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    if name and not nearest:
        nearest = [option for option in names if name.lower() in option.lower()]
    if nearest:
        hint = f"Did you mean {' or '.join(nearest[:5])}?"
    else:
        hint = f"Choose from: {shorten(', '.join(names), 600)}."
    return ConfigError(f"Unknown {what} '{name}'. {hint}")


def first_line(error: BaseException) -> str:
    """A library's exception in one line, to quote as a cause."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {shorten(lines[0], 200)}" if lines else type(error).__name__


def wants_tracebacks() -> bool:
    return os.environ.get("DLLM_BENCH_TRACEBACK", "") not in ("", "0")


def with_traceback(error: BenchError) -> str:
    """The error's message, and its stored traceback if the user has asked for tracebacks."""
    if isinstance(error, DecodeError) and error.traceback and wants_tracebacks():
        return f"{error}\n{error.traceback.rstrip()}"
    return str(error)
