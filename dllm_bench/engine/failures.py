"""Turns an exception into the error of an item, which says whose fault it was, and where."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception
from typing import Any

import torch

from dllm_bench.blame import Place, cause_of, explain, located, places_of, user_places
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.masked.request import Request
from dllm_bench.engine.uniform.canvas import Denoising
from dllm_bench.engine.watchdog import Stuck
from dllm_bench.errors import BenchError, DecodeError
from dllm_bench.models.devices.hardware import is_out_of_memory

DECODER_FAULTS = (Exception, SystemExit, Stuck)


def is_machine_fault(error: BaseException) -> bool:
    """A GPU reports an error at the next wait, which may be in a decoder's code."""
    return is_out_of_memory(error) or isinstance(error, torch.AcceleratorError)


def model_failure(error: Exception, batch: int) -> DecodeError:
    cause = explain(error)
    if is_out_of_memory(error):
        message = f"Out of memory even at batch size 1: {cause}."
    elif batch > 1:
        message = (
            f"The model failed on a batch of {batch}: {cause}. "
            "With batch_size=1, no item fails because of another."
        )
    else:
        message = f"The model failed: {cause}."
    return DecodeError(message, traceback="".join(format_exception(error)))


def described(error: BaseException) -> str:
    """The cause, with the cure of the mistakes that Python's own words do not explain."""
    if isinstance(error, Stuck):
        return str(error)
    cause = cause_of(error)
    if isinstance(error, AttributeError) and isinstance(error.obj, Request | Denoising):
        return f"{cause}. A request must be yielded, and the yield gives the reply"
    if isinstance(error, ValueError) and "read-only" in cause:
        return f"{cause}. The engine's arrays cannot be changed, so change a .copy()"
    return cause


def paused_at(generator: Any, decoder: BaseDecoder) -> list[Place]:
    """The `yield` that a generator waits at, after each `yield from` that leads to it."""
    frames = []
    while getattr(generator, "gi_frame", None):
        frames.append((generator.gi_frame, generator.gi_frame.f_lineno))
        generator = generator.gi_yieldfrom
    return user_places(frames, type(decoder).__module__)


def definition_of(method: Any) -> list[Place]:
    code = getattr(method, "__code__", None)
    return [Place(code.co_filename, code.co_firstlineno)] if code else []


def decoder_failure(decoder: BaseDecoder, error: BaseException, places: list[Place]) -> DecodeError:
    message = f"The decoder {type(decoder).__name__} failed: {located(described(error), places)}."
    return DecodeError(message, by_decoder=True, traceback="".join(format_exception(error)))


@contextmanager
def blamed_on(decoder: BaseDecoder) -> Iterator[None]:
    """For a decoder's methods outside an item. The errors that they raise on purpose pass."""
    try:
        yield
    except DECODER_FAULTS as error:
        if isinstance(error, BenchError):
            raise
        if isinstance(error, Exception) and is_machine_fault(error):
            raise model_failure(error, batch=1) from error
        places = places_of(error, type(decoder).__module__)
        raise decoder_failure(decoder, error, places) from error
