"""The `dllm-bench` command line."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from dllm_bench.blame import located, places_of
from dllm_bench.config.groups import user_configs
from dllm_bench.errors import BenchError, ConfigError, DecodeError, unknown, wants_tracebacks
from dllm_bench.runs.termination import stops_on_sigterm

logger = logging.getLogger(__name__)
EXAMPLES = """examples:
  dllm-bench run model=tiny_masked decoder=fast_dllm task=sudoku limit=20
  dllm-bench run model=llada_8b_instruct decoder=fast_dllm decoder.cache=dual task=gsm8k
  dllm-bench run -m decoder=vanilla,fast_dllm decoder.threshold=0.7,0.9 output_dir=sweep
  dllm-bench run +experiment=demo
  dllm-bench report sweep
  dllm-bench frontier task=running_totals decoder=vanilla,fast_dllm,lsp limit=40
  dllm-bench show decoder=vanilla,fast_dllm task=sudoku
  dllm-bench reproduce paper=lsp scale=tiny limit=20"""
REPRODUCE_KEYS = """keys:
  paper=eb_decode,lsp,oba   default: all three
  scale=full|tiny           tiny needs no GPU and no download
  table=table1|ablations|all
  model= task= decoder=     run only these cells
  add=DECODER               a further row
  sources.MODEL= data_root= routers.data=   local copies
  hours=                    stop after this long, with a fair sample in every cell
  limit= speed_items= seed= workers= output_dir=, and the other keys of `run`"""

FRONTIER_KEYS = """keys:
  model= task= decoder= seed=      one value, or several with commas
  knob.DECODER.OPTION=A,B,C        one decoder's knob and range, in place of its file's
  decoder.OPTION=A,B,C             the same, for every decoder that has the option
  tolerance=2                      the points of accuracy that may be lost against the baseline
  refine=3                         the most settings to add to a curve where it bends
  limit= hours= workers= output_dir=, and the other keys of `run`"""
SHOW_KEYS = """examples:
  dllm-bench show RUN                    the first traced item of a stored run
  dllm-bench show RUN RUN item=ID        one item, under two runs
  dllm-bench show decoder=vanilla,lsp task=sudoku
  dllm-bench show model=llada_8b_instruct "prompt=What is 17 times 23?" gen_length=64

keys:
  item=     an item's id; default: the first
  prompt=   a text to decode, in place of a task's item
  html=     where the page is written; default: show.html in output_dir
  and, with no RUN, the keys of `run`"""
IMPORT_KEYS = """FILE is JSON Lines or CSV with an item's id, index or question and a response,
or lm-eval's logged samples. Each file of a folder becomes a run of its own.

example:
  dllm-bench import answers.jsonl task=gsm8k name=their_code

keys:
  task=, task.OPTION=, judge=   the items and their grader, as for `run`
  name=                         stands in the decoder's place; default: the file's name
  model= baseline=              pair it with the run of this model that has that decoder or name
  seed=                         tells several samples of the same items apart
  response_column=              where the responses are, if their column has an unusual name
  id_column= index_column= question_column=   match the items by this column alone
  encoding= protocol= data_seed= data_root= output_dir="""
KEYS = {
    "reproduce": REPRODUCE_KEYS,
    "frontier": FRONTIER_KEYS,
    "show": SHOW_KEYS,
    "import": IMPORT_KEYS,
}
PURPOSES = {
    "run": "decode and grade a task, or a sweep",
    "reproduce": "run a paper's tables, and judge each cell",
    "frontier": "compare decoders' speeds at the same accuracy",
    "show": "show one prompt's decoding, pass by pass",
    "diff": "show which items changed between two runs",
    "report": "write tables, figures and HTML into DIR",
    "regrade": "grade the answers stored in DIR again",
    "import": "make a run from another code base's answers, and grade it",
    "fetch": "download all that a run or reproduce command needs",
    "lm-eval": "lm-eval's evaluator: our KEY=VALUE, then its own flags",
    "train-routers": "train the routers of eb_decode and learn2pd",
    "check": "test that a decoder ends, is deterministic, and ignores its batch",
    "list": "show the models, decoders and tasks",
}
TAKE_CONFIG_DIR = (
    "reproduce",
    "frontier",
    "show",
    "check",
    "list",
    "regrade",
    "import",
    "train-routers",
)


class AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser, and each command's by its name."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="dllm-bench",
        description="Benchmark the decoders of diffusion language models.",
        epilog=EXAMPLES,
        formatter_class=layout,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, purpose in PURPOSES.items():
        subparsers.add_parser(name, help=purpose, epilog=KEYS.get(name), formatter_class=layout)
    add_arguments(subparsers.choices)
    return parser, subparsers.choices


def add_arguments(commands: dict[str, argparse.ArgumentParser]) -> None:
    commands["import"].add_argument("path", type=Path, metavar="FILE")
    for name in ("reproduce", "frontier", "train-routers", "check", "import"):
        commands[name].add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    commands["reproduce"].add_argument(
        "-n", "--dry-run", action="store_true", help="only plan and check"
    )
    commands["show"].add_argument("overrides", nargs="*", metavar="RUN | KEY=VALUE")
    diff = commands["diff"]
    diff.add_argument("first", type=Path, metavar="RUN")
    diff.add_argument("second", type=Path, metavar="RUN")
    diff.add_argument(
        "--answers", type=int, default=5, metavar="N", help="how many pairs to print (default: 5)"
    )
    diff.add_argument("--item", metavar="ID", help="print this item's answers, and no others")
    for name in ("report", "regrade"):
        commands[name].add_argument("root", type=Path, metavar="DIR")
    commands["regrade"].add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="grading options, as judge="
    )
    for name in TAKE_CONFIG_DIR:
        commands[name].add_argument(
            "-cd", "--config-dir", metavar="DIR", help="your own configs, as DIR/decoder/NAME.yaml"
        )


def function_of(command: str) -> Callable[..., int]:
    """Imported only when it is needed, so that no command waits for another's libraries."""
    name = "import_answers" if command == "import" else command.replace("-", "_")
    return getattr(import_module(f"dllm_bench.commands.{name}"), name)


@stops_on_sigterm
def dispatch(arguments: list[str]) -> int:
    parser, subparsers = build_parsers()
    if not arguments or arguments[0] in ("-h", "--help"):
        parser.print_help()
        return 0
    command, *rest = arguments
    if command in ("-sc", "--shell-completion"):  # as Hydra's completion scripts call us
        typed = os.environ.get("COMP_LINE", "").split(" ")
        names = [name for name in subparsers if name.startswith(typed[-1])]
        if len(typed) == 2 and names:
            print(*names)
            return 0
        command = "run"
        rest = arguments
    if command not in subparsers:
        raise unknown("command", command, subparsers)
    if command not in ("report", "diff", "list") and "COMP_LINE" not in os.environ:
        from dllm_bench.commands.offline import use_cache_if_hub_is_unreachable

        use_cache_if_hub_is_unreachable()
    if command in ("run", "fetch", "lm-eval"):  # these parse their own arguments
        return function_of(command)(rest)
    parsed = vars(subparsers[command].parse_intermixed_args(rest))
    with user_configs(parsed.pop("config_dir", None)):
        return function_of(command)(**parsed)


def main(arguments: list[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a table must print in any locale
    with logs_on_the_terminal():
        return exit_status(sys.argv[1:] if arguments is None else arguments)


@contextmanager
def logs_on_the_terminal() -> Iterator[None]:
    # Hydra's plugins log a search's result, and where a launcher's jobs went.
    sources = [logging.getLogger("hydra_plugins"), logging.getLogger("dllm_bench")]
    handler = AboveProgressBars()
    for source in sources:
        source.addHandler(handler)
        source.setLevel(logging.INFO)
        source.propagate = False
    try:
        yield
    finally:
        for source in sources:
            source.removeHandler(handler)
            source.propagate = True


def exit_status(arguments: list[str]) -> int:
    """Run the command, and turn an expected error into a message."""
    try:
        return dispatch(arguments)
    except BenchError as error:
        if wants_tracebacks():
            if isinstance(error, DecodeError) and error.traceback and not error.__cause__:
                error.add_note(error.traceback)  # all that is left of a worker's or a pass's error
            raise
        logger.error("error: %s", error)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt as interrupt:
        # The place tells the author of a decoder that hangs where it does.
        logger.error(
            "\n%s. Finished items are kept, and the same command resumes.",
            located("Interrupted", places_of(interrupt)),
        )
        return 130
