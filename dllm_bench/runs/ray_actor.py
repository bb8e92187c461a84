"""The Ray actor that runs in a worker. It imports torch after adopting the caller's environment."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dllm_bench.errors import BenchError, CheckpointError
from dllm_bench.models.spec import ModelSpec

if TYPE_CHECKING:
    from dllm_bench.models.loading import ModelLoader
    from dllm_bench.runs.schedule import Call

# Where models and routers are kept. No key or token is sent to a cluster.
SHARED_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class WorkerEnvironment:
    folder: str
    import_paths: list[str]
    variables: dict[str, str]
    threads: int

    @classmethod
    def of_this_process(cls, threads: int) -> "WorkerEnvironment":
        variables = {name: os.environ[name] for name in SHARED_VARIABLES if name in os.environ}
        return cls(str(Path.cwd()), list(sys.path), variables, threads)


class Actor:
    """A BenchError is returned instead of raised, so that Ray does not wrap its message."""

    def __init__(self, environment: WorkerEnvironment) -> None:
        with suppress(OSError):  # the folder may not exist on another machine
            os.chdir(environment.folder)
        sys.path.extend(path for path in environment.import_paths if path not in sys.path)
        os.environ.update(environment.variables, HF_HUB_DISABLE_TELEMETRY="1")
        import torch

        from dllm_bench.runs.pool import ModelHost

        torch.set_num_threads(min(environment.threads, os.cpu_count() or 1))
        self._host = ModelHost()
        self._loaders: dict[ModelSpec, ModelLoader] = {}

    def describe(self) -> str:
        return f"process {os.getpid()} on {os.uname().nodename}"

    def place(self, spec: ModelSpec) -> Any:
        """The devices, precision and kernels that this worker would use for the model."""
        try:
            return self._loader(spec).placement
        except BenchError as error:
            return error

    def answer(self, fingerprints: dict[ModelSpec, str], call: "Call") -> Any:
        """`fingerprints` holds each model of the call, in order."""
        try:
            loaders = tuple(map(self._planned_loader, fingerprints, fingerprints.values()))
            return self._host.answer(loaders, call)
        except BenchError as error:
            return error

    def do(self, job: Callable[[], Any]) -> Any:
        return job()

    def _planned_loader(self, spec: ModelSpec, fingerprint: str) -> "ModelLoader":
        loader = self._loader(spec)
        if loader.fingerprint != fingerprint:
            raise CheckpointError(f"{spec.source} holds other weights for {self.describe()}.")
        return loader

    def _loader(self, spec: ModelSpec) -> "ModelLoader":
        from dllm_bench.models.loading import ModelLoader

        if spec not in self._loaders:
            self._loaders[spec] = ModelLoader(spec)
        return self._loaders[spec]
