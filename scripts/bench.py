"""Time the engine against its floor and its baselines, for docs/gpu.md."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that `scripts` can be imported

from dllm_bench.errors import BenchError, unknown
from scripts.benchmark.suite import OTHER_PARTS, PARTS, run_suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        unknown_parts = [name for name in arguments.parts if name not in PARTS | OTHER_PARTS]
        if unknown_parts:
            raise unknown("part", unknown_parts[0], PARTS | OTHER_PARTS)
        run_suite(arguments.parts or list(PARTS), arguments.device, arguments.rounds)
    except BenchError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
