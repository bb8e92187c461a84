"""`dllm-bench fetch`: downloads what another command needs, so that it can then run offline."""

import argparse
import logging

from omegaconf import OmegaConf

from dllm_bench.commands.downloads import Downloads
from dllm_bench.config.compose import read_file
from dllm_bench.config.frontier import parse_frontier
from dllm_bench.config.groups import config_file, user_configs
from dllm_bench.config.overrides import key_of, parse_override, single_values, to_hydra
from dllm_bench.config.spec import CommandSettings, RunSpec
from dllm_bench.config.sweep import distinct_runs, sweep_points
from dllm_bench.errors import BenchError, unknown
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.router_training.settings import router_settings

logger = logging.getLogger(__name__)
COMMANDS = ("run", "frontier", "reproduce", "train-routers")
REPRODUCE_KEYS = {"paper", "scale", "table"}
GATED_CURE = "Accept its terms on the hub, run `hf auth login`, and fetch again."
EXAMPLES = """With no command, the arguments are those of `reproduce` if they hold paper=, scale= or
table=, or if there are none. Otherwise they are those of `run`.

examples:
  dllm-bench fetch
  dllm-bench fetch reproduce paper=lsp table=all
  dllm-bench fetch run -m model=llada_8b_instruct task=gsm8k,mbpp task.shots=3"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dllm-bench fetch",
        usage=f"%(prog)s [{' | '.join(COMMANDS)}] [KEY=VALUE ...]",
        description="Download the models and data that a command needs. No GPU is needed.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the command's arguments")
    parser.add_argument(
        "-cd", "--config-dir", "-cp", "--config-path", metavar="DIR", help="your own configs"
    )
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME")
    for flag in (("-m", "--multirun"), ("-n", "--dry-run")):
        parser.add_argument(*flag, action="store_true", help="the command's flag; it is ignored")
    return parser


def runs_of(overrides: list[str], config_name: str) -> list[RunSpec]:
    """Includes the sweep that an experiment's file asks for."""
    given = dict(parse_override(text) for text in overrides if key_of(text) == "experiment")
    swept = []
    for name in [config_name, *(f"experiment/{name}" for name in given.get("experiment", []))]:
        read_file(name)  # for its error messages
        params = OmegaConf.select(OmegaConf.load(config_file(name)), "hydra.sweeper.params") or {}
        swept += [f"{key}={values}" for key, values in params.items()]
    # Hydra's own settings, and the intervals of a search, change nothing that is downloaded.
    kept = [
        text
        for text in swept + overrides
        if not key_of(text).startswith("hydra") and "interval(" not in text
    ]
    return distinct_runs(sweep_points(to_hydra(kept), config_name))


def add_reproduce(downloads: Downloads, overrides: list[str]) -> None:
    from dllm_bench.reproduce.calibration import calibrations

    options = ReproduceOptions.parse(overrides)
    tables = plan_tables(options)
    for planned in (planned for table in tables for planned in table.cells):
        spec = planned.accuracy[0]
        downloads.add_run(spec, planned.papers_model)
        if planned.needs_routers:
            settings = router_settings(options.overrides | options.routers, spec.names["protocol"])
            downloads.add_routers(settings, spec)
    for paper, calibration in calibrations(options).items():
        if any(calibration.cells_in(table) for table in tables if table.paper == paper):
            downloads.add_run(calibration.point(options, calibration.between[0]).resolve())


def add_train_routers(downloads: Downloads, overrides: list[str]) -> None:
    from dllm_bench.router_training.recipe import run_of

    _, values = CommandSettings.split_from(single_values(overrides))
    spec = run_of("gsm8k", values)
    downloads.add_model(spec.model)
    downloads.add_routers(router_settings(values, spec.names["protocol"]), spec)


def downloads_for(overrides: list[str], config_name: str) -> Downloads:
    if overrides and overrides[0] in COMMANDS:
        command, *overrides = overrides
    elif overrides and "=" not in overrides[0] and not overrides[0].startswith("~"):
        raise unknown("command", overrides[0], COMMANDS)
    elif config_name == "config" and (not overrides or REPRODUCE_KEYS & {*map(key_of, overrides)}):
        command = "reproduce"
    else:
        command = "run"
    downloads = Downloads()
    if command == "reproduce":
        add_reproduce(downloads, overrides)
    elif command == "frontier":
        for sweep in parse_frontier(overrides)[1]:
            downloads.add_run(sweep.points[0].resolve())
            downloads.add_run(sweep.baseline_specs()[0])
    elif command == "train-routers":
        add_train_routers(downloads, overrides)
    else:
        for spec in runs_of(overrides, config_name):
            downloads.add_run(spec)
    return downloads


def download_all(downloads: Downloads) -> list[str]:
    """Returns the failures. None of them stops the other downloads."""
    failures = []
    printed = set()
    for name, download in downloads:
        try:
            line = f"ready   {name}: {download()}"
        except BenchError as error:
            failure = f"{name}: {error}"
            if "gated" in str(error) and "hf auth login" not in failure:
                failure += f" {GATED_CURE}"
            failures.append(failure)
            line = f"FAILED  {name}"
        if line not in printed:  # a task is loaded once for each protocol that words it differently
            printed.add(line)
            print(line, flush=True)
    return list(dict.fromkeys(failures))


def fetch(arguments: list[str]) -> int:
    try:
        flags = build_parser().parse_intermixed_args(arguments)
    except SystemExit as exit:  # after the help text, or a usage error
        return int(exit.code or 0)
    with user_configs(flags.config_dir):
        failures = download_all(downloads_for(flags.overrides, flags.config_name))
    for failure in failures:
        logger.error("Not fetched: %s", failure)
    if not failures:
        print("Everything is fetched. The command now runs offline wherever it sees this HF_HOME.")
    return int(bool(failures))
