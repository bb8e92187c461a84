"""Hands a sweep to one of Hydra's launchers, such as submitit's for Slurm."""

import logging
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException

from dllm_bench.config.groups import own_configs, own_hydra, user_folder
from dllm_bench.config.launch import split_launch
from dllm_bench.config.resolve import resolve_runs
from dllm_bench.config.spec import RunSpec, side_by_side
from dllm_bench.errors import BenchError, ConfigError, first_line
from dllm_bench.runs.outcome import Outcome, carry_out

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """It resolves the sweep again, and does its own share. A requeued job resumes."""

    overrides: list[str]
    folder: Path
    config_dir: str

    def __call__(self, config: Any) -> Outcome:
        os.chdir(self.folder)
        launch, overrides = split_launch(self.overrides)
        with own_configs(self.config_dir):
            specs = resolve_runs(overrides, multirun=True)
            try:
                return carry_out([specs[at] for at in side_by_side(specs)[config.job]], launch)
            except BenchError as error:
                logger.error("%s", error)
                return Outcome({}, [str(error)])


def launch_jobs(specs: list[RunSpec], overrides: list[str], hydra: list[str]) -> Outcome:
    """A job for each batched run, and one for the timed runs that take turns on one device."""
    jobs, logs = len(side_by_side(specs)), Path(specs[0].settings.output_dir).expanduser() / "jobs"
    quoted = str(logs).replace("'", "\\'")
    settings = [f"hydra.sweep.dir='{quoted}/${{now:%Y-%m-%d-%H-%M-%S}}'", *hydra]
    logger.info("Launching %d jobs, and waiting for them; their logs are in %s.", jobs, logs)
    try:
        with own_hydra():
            running = GlobalHydra.instance().hydra
            assert running
            returned = running.multirun(
                config_name=None,
                task_function=Job(overrides, Path.cwd(), str(user_folder() or "")),
                overrides=[*settings, f"+job=range({jobs})"],
                with_log_configuration=False,
            )
    except HydraException as error:
        cause = " ".join(str(error).partition("Config search path")[0].split())
        is_lacking = "submitit" in cause and not find_spec("submitit")
        hint = " It needs `pip install hydra-submitit-launcher`." * is_lacking
        raise ConfigError(f"Hydra refuses the launcher's keys: {cause[:400]}{hint}") from None
    except Exception as error:  # a launcher passes on whatever its scheduler raises
        raise BenchError(
            f"A job was not submitted, or did not end ({first_line(error)}). Finished items are "
            "kept, other jobs may still be running, and the same command resumes."
        ) from None
    outcomes = [job.return_value for batch in returned for job in batch]
    return Outcome(
        {path: ids for each in outcomes for path, ids in each.stored.items()},
        [failure for each in outcomes for failure in each.failures],
    )
