"""The `dllm-bench` command line."""

import argparse
import io
import logging
import os
import sys
from pathlib import Path

from tqdm import tqdm

from dllm_bench import commands
from dllm_bench.config.groups import own_configs
from dllm_bench.errors import BenchError, ConfigError, unknown

EXAMPLES = """examples:
  dllm-bench run model=tiny_masked decoder=fast_dllm task=sudoku limit=20
  dllm-bench run model=llada_8b_instruct decoder=fast_dllm decoder.cache=dual task=gsm8k
  dllm-bench run -m decoder=vanilla,fast_dllm decoder.threshold=0.7,0.9 output_dir=sweep
  dllm-bench report sweep
  dllm-bench reproduce paper=lsp scale=tiny limit=20"""
RUN_KEYS = """keys:
  model= decoder= task= protocol=   a name from `dllm-bench list`; also suite= and judge=
  model.source=  task.data=         a folder or hub id; a folder or file
  model.device=  model.dtype=       default: CUDA and bfloat16 when present
  decoder.OPTION=  task.OPTION=     as in decoder.threshold=0.8
  gen_length= stop_at_eos= batch_size= seed= limit= baseline= trace_items= output_dir= data_root=
  workers=  ray.address=            default: one worker for each GPU
  wandb.project=  wandb.mode=       offline unless you are logged in
  hydra/launcher=submitit_slurm     submit the sweep to Slurm"""
REPRODUCE_KEYS = """keys:
  paper=eb_decode,lsp,oba   default: all three
  scale=full|tiny           tiny needs no GPU and no download
  table=table1|ablations|all
  model= task= decoder=     run only these cells
  add=DECODER               a further row
  sources.MODEL= data_root= routers.data=   local copies
  limit= speed_items= seed= workers= output_dir=, and the other keys of `run`"""


class AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="dllm-bench",
        description="Benchmark the decoders of diffusion language models.",
        epilog=EXAMPLES,
        formatter_class=layout,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    run = subparsers.add_parser(
        "run",
        help="decode and grade a task, or a sweep",
        epilog=f"{RUN_KEYS}\n\n{EXAMPLES}",
        formatter_class=layout,
    )
    run.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="in Hydra's grammar")
    run.add_argument("-m", "--multirun", action="store_true", help="sweep comma-separated values")
    run.set_defaults(action=commands.run)
    reproduce = subparsers.add_parser(
        "reproduce",
        help="run a paper's tables, and judge each cell",
        epilog=REPRODUCE_KEYS,
        formatter_class=layout,
    )
    reproduce.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    reproduce.add_argument("-n", "--dry-run", action="store_true", help="only plan and check")
    reproduce.set_defaults(action=commands.reproduce)
    report = subparsers.add_parser("report", help="write tables, figures and HTML into DIR")
    report.add_argument("root", type=Path, metavar="DIR")
    report.set_defaults(action=commands.report)
    regrade = subparsers.add_parser("regrade", help="grade the answers stored in DIR again")
    regrade.add_argument("root", type=Path, metavar="DIR")
    regrade.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="grading options, as judge="
    )
    regrade.set_defaults(action=commands.regrade)
    subparsers.add_parser("lm-eval", help="lm-eval's evaluator: our KEY=VALUE, then its own flags")
    for name, action, purpose in (
        ("train-routers", commands.train_routers, "train the routers of eb_decode and learn2pd"),
        (
            "check",
            commands.check,
            "test that a decoder ends, is deterministic, and ignores its batch",
        ),
    ):
        command = subparsers.add_parser(name, help=purpose)
        command.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
        command.set_defaults(action=action)
    listing = subparsers.add_parser("list", help="show the models, decoders and tasks")
    listing.set_defaults(action=commands.list_choices)
    for name in ("run", "reproduce", "check", "list", "train-routers"):
        subparsers.choices[name].add_argument(
            "-cd", "--config-dir", metavar="DIR", help="your own configs, as DIR/decoder/NAME.yaml"
        )
    return parser, subparsers.choices


def dispatch(arguments: list[str]) -> int:
    parser, subparsers = build_parsers()
    if not arguments or arguments[0] in ("-h", "--help"):
        parser.print_help()
        return 0
    if arguments[0] not in subparsers:
        raise unknown("command", arguments[0], subparsers)
    if arguments[0] == "lm-eval":
        return commands.lm_eval(arguments[1:])
    # Intermixed, so that -m may stand anywhere among the overrides.
    parsed = vars(subparsers[arguments[0]].parse_intermixed_args(arguments[1:]))
    with own_configs(parsed.pop("config_dir", None)):
        return parsed.pop("action")(**parsed)


def main(arguments: list[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a table must print in any locale
    logger, handler = logging.getLogger("dllm_bench"), AboveProgressBars()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        return dispatch(sys.argv[1:] if arguments is None else arguments)
    except BenchError as error:
        if os.environ.get("DLLM_BENCH_TRACEBACK"):
            raise
        logger.error("error: %s", error)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        logger.error("\nInterrupted. Finished items are kept, and the same command resumes.")
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
