"""Hands a sweep to one of Hydra's launchers, such as submitit's for Slurm."""

import logging
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from dllm_bench.commands.session import RunSession
from dllm_bench.config.compose import quoted
from dllm_bench.config.spec import CommandSettings, RunSpec, side_by_side
from dllm_bench.errors import BenchError, first_line

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LaunchedJob:
    """The task function for a launcher such as Slurm's. A requeued job resumes."""

    specs_by_job: bytes  # pickled, since a user's classes can be loaded only from `import_paths`
    settings: CommandSettings
    folder: Path
    import_paths: list[str]

    def __call__(self, config: DictConfig) -> tuple[dict[Path, list[str]], list[str]]:
        os.chdir(self.folder)
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        with RunSession([]) as session:
            try:
                specs = pickle.loads(self.specs_by_job)[HydraConfig.get().job.num]
                session.run(specs, self.settings)
            except BenchError as error:
                logger.error("%s", error)
                session.failures.append(str(error))
            return session.stored, session.failures


def jobs_of(specs: list[RunSpec]) -> list[list[RunSpec]]:
    """Each batched run is a job. Timed runs that take turns on one device share one."""
    leaders = [spec.other_baseline or spec for spec in specs]
    return [[specs[index] for index in group] for group in side_by_side(leaders)]


def launch(
    specs: list[RunSpec],
    session: RunSession,
    context: HydraContext,
    config: DictConfig,
    overrides: list[str],
) -> None:
    jobs = jobs_of(specs)
    task = LaunchedJob(pickle.dumps(jobs), session.settings, Path.cwd(), list(sys.path))
    logs = config.hydra.sweep.dir
    logger.info("Launching %d jobs, and waiting for them; their logs are in %s.", len(jobs), logs)
    try:
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
        returned = launcher.launch([[*overrides, f"hydra.sweep.dir={quoted(logs)}"]] * len(jobs), 0)
        results = [job.return_value for job in returned]
    except HydraException:
        raise
    except Exception as error:  # a launcher passes on whatever its scheduler raises
        raise BenchError(
            f"A job was not submitted, or did not end ({first_line(error)}). Finished items "
            "are kept, other jobs may still be running, and the same command resumes."
        ) from None
    for stored, failures in results:
        session.stored |= stored
        session.failures += failures
    for failure in dict.fromkeys(session.failures):
        logger.error("A job failed: %s", failure)
