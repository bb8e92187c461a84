"""Serves the batched calls that the items of a pass have yielded."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from dllm_bench.engine.failures import DECODER_FAULTS, is_machine_fault
from dllm_bench.engine.masked.sequence import MaskedSequence
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.watchdog import Turn
from dllm_bench.errors import DecodeError

Function = Callable[[list[Any]], list[Any]]
Arguments = dict[MaskedSequence, tuple[Any, ...]]
Failures = dict[Sequence, DecodeError]


def serve_calls(sequences: list[MaskedSequence], max_seconds: float) -> Failures:
    """Afterwards every decoder has asked for its next pass, ended, or failed."""
    failures: Failures = {}
    while True:
        waiting: dict[Function, Arguments] = defaultdict(dict)
        for sequence in sequences:
            if sequence.call and sequence not in failures:
                waiting[sequence.call.function][sequence] = sequence.call.arguments
        if not waiting:
            return failures
        # Those that were served may join a larger group next, so the smallest goes first.
        function = min(waiting, key=lambda each: len(waiting[each]))
        failures |= serve(function, waiting[function], max_seconds)


def serve(function: Function, arguments: Arguments, max_seconds: float) -> Failures:
    try:
        with Turn(max_seconds):
            results = function(list(arguments.values()))
        if len(results) != len(arguments):
            raise DecodeError("its batched function must return a result for each item")
    except DECODER_FAULTS as error:
        if is_machine_fault(error):
            raise
        return {sequence: sequence.blame(error) for sequence in arguments}
    failures: Failures = {}
    for sequence, result in zip(arguments, results, strict=True):
        try:
            sequence.receive(result)
        except DecodeError as error:
            failures[sequence] = error
    return failures
