"""`dllm-bench run`: the Hydra application."""

import logging
import os
import sys
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import hydra
import yaml
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from dllm_bench.commands.launching import launch
from dllm_bench.commands.session import RunSession
from dllm_bench.config.compose import CHECKPOINT_KEY, private_hydra, read_composed
from dllm_bench.config.groups import CONF, GROUPS, names_in, search_path, user_configs, user_folder
from dllm_bench.config.overrides import key_of, to_hydra
from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.sweep import check_command_keys, distinct_runs, is_swept, sweep_points
from dllm_bench.errors import BenchError, ConfigError, unknown

logger = logging.getLogger(__name__)
# The packages behind the Hydra plugins that the docs use.
EXTRAS = {"optuna": "hydra-optuna-sweeper", "submitit": "hydra-submitit-launcher"}


class Application:
    """Hydra's task function."""

    __name__ = "run"

    def __init__(self, session: RunSession) -> None:
        self.session = session
        self.error: BenchError | None = None

    def __call__(self, config: DictConfig) -> Any:
        """A single run; or one trial of a search, which gets its objective back."""
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return self.session.trial(self._point(config))
        try:
            point = self._point(config)
            self.session.run(distinct_runs([point]), point.command_settings())
        except BenchError as error:  # raised later, or Hydra would add a message of its own
            self.error = error

    def _point(self, config: DictConfig) -> SweepPoint:
        hydra_config = HydraConfig.get()
        loader = GlobalHydra.instance().config_loader()
        name = str(hydra_config.job.config_name)
        overrides = list(hydra_config.overrides.task)
        point = SweepPoint(read_composed(loader, name, overrides, config).user_values)
        fault = point.pair_fault()
        if fault:
            raise fault
        check_keys([point])
        return point

    def sweep(
        self, context: HydraContext, config: DictConfig, params: list[str], overrides: list[str]
    ) -> None:
        """A whole sweep, from our sweeper. `params` are those that an experiment sweeps.

        All of it is planned first, so that each model loads once, decoders take turns on each
        item, and points that come out equal are run once.
        """
        HydraConfig.instance().set_config(config)  # for ${hydra:...} in a value
        given = {"model" if key == CHECKPOINT_KEY else key for key in map(key_of, overrides)}
        swept = [text for text in to_hydra(params) if key_of(text) not in given]
        points = sweep_points(swept + overrides, config.hydra.job.config_name)
        specs = distinct_runs(points)
        self.session.settings = points[0].command_settings()
        if config.hydra.runtime.choices["hydra/launcher"] == "basic":
            self.session.run(specs, self.session.settings)
        else:
            launch(specs, self.session, context, config, [t for t in overrides if not is_swept(t)])


def print_configs(overrides: list[str], config_name: str, package: str | None) -> None:
    """Hydra's own `--cfg job` would print the values before the presets."""
    documents = []
    points = sweep_points(overrides, config_name)
    for spec in distinct_runs(points):
        config = spec.to_config() | {"protocol": spec.names["protocol"]}
        config |= points[0].command_settings().model_dump(mode="json")
        for part in package.split(".") if package and package != "_global_" else []:
            if not isinstance(config, dict) or part not in config:
                raise unknown("package", str(package), spec.to_config())
            config = config[part]
        documents.append(config)
    print(yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True), end="")


def call_hydra(arguments: list[str], session: RunSession) -> None:
    application = Application(session)
    main = hydra.main(str(CONF), "config", version_base="1.3")(application)
    # With this, an error reaches us and is printed in one line like any other.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    callers_arguments = sys.argv
    sys.argv = ["dllm-bench", *arguments]
    root = logging.getLogger()  # `--info` turns on its debug output, and leaves it on
    level = root.level
    handlers = [*root.handlers]
    try:
        with private_hydra():
            main()
    finally:
        sys.argv = callers_arguments
        root.handlers = handlers
        root.setLevel(level)
    if application.error:
        raise application.error


def complete(overrides: list[str]) -> int:
    """Hydra's shell completion, after taking out what Hydra would not understand."""
    line = os.environ.get("COMP_LINE", "")
    *earlier, word = line.split(" ")
    folder = next((b for a, b in pairwise(earlier) if a in ("-cd", "--config-dir")), None)
    # Only the choices so far matter: they decide which options exist.
    choices = [
        text
        for text in earlier
        if text.partition("=")[2] in names_in(key_of(text)) and key_of(text) in GROUPS
    ]
    os.environ["COMP_LINE"] = " ".join(["dllm-bench", *choices, word])
    with user_configs(folder):
        found = ["--config-dir", str(user_folder())] if user_folder() else []
        call_hydra([*overrides, "--shell-completion", *found], RunSession([]))
    return 0


def run(arguments: list[str]) -> int:
    parser = get_args_parser()
    parser.prog = "dllm-bench run"
    flags = parser.parse_intermixed_args(arguments)  # so that -m may stand among the overrides
    others = [argument for argument in arguments if argument not in flags.overrides]
    with (
        user_configs(flags.config_dir or flags.config_path),
        RunSession(flags.overrides) as session,
    ):
        if flags.shell_completion:
            return complete(flags.overrides)
        overrides = to_hydra(flags.overrides)
        check_command_keys(overrides)
        name = flags.config_name or "config"
        if flags.cfg == "job":
            print_configs(overrides, name, flags.package)
            return 0
        if flags.cfg == "all" or flags.info in ("all", "config"):
            logger.info(
                "This is the config before the model's own protocol and the presets apply. "
                "`--cfg job` shows the values that would run."
            )
        only_shows = flags.cfg or flags.info or flags.help or flags.hydra_help
        keys = {key_of(text) for text in flags.overrides}
        if keys & {"suite", "hydra/launcher", "hydra/sweeper"} and not only_shows:
            others.append("--multirun")
        if flags.config_path and not flags.config_name:
            raise ConfigError(
                "With --config-path, give --config-name and a name other than config."
            )
        for flag, folder in zip(("--config-path", "--config-dir"), search_path(name), strict=False):
            others += [flag, str(folder)]
        try:
            call_hydra([*overrides, *others], session)
        except ConfigError as error:
            for word, package in EXTRAS.items():
                if (
                    "Could not find 'hydra/" in str(error)
                    and word in str(error)
                    and not find_spec(word)
                ):
                    raise ConfigError(f"{error} It needs `pip install {package}`.") from None
            raise
        except SystemExit as exit:  # after a help text
            return int(exit.code or 0)
        return session.report()
