"""Chooses, for each model, between the calling process and Ray."""

from contextlib import ExitStack
from typing import Any, Self

import torch

from dllm_bench.config.launch import Launch
from dllm_bench.errors import ConfigError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.workers.cluster import connected
from dllm_bench.workers.local import LocalPool
from dllm_bench.workers.remote import Crew, RayPool
from dllm_bench.workers.work import Pool


def crew_for(launch: Launch, device: str, gpus_needed: int, gpus: int, cpus: int) -> Crew:
    """`gpus_needed` is by one copy of the model, and 0 on a CPU; `gpus` and `cpus` exist."""
    each = gpus_needed and (launch.ray.gpus_per_worker or gpus_needed)
    if device not in ("auto", "cpu", "cuda"):
        if (launch.workers or 1) > 1 or launch.ray.address:
            raise ConfigError(
                f"model.device={device} names one worker's GPUs. With several workers, leave it "
                "out and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        return Crew(1, each, cpus)
    size = launch.workers or (max(1, gpus // each) if each else 1)
    # A cluster may grow to meet the demand; a machine cannot.
    if size * each > gpus and not launch.ray.address:
        raise ConfigError(f"workers={size} needs {size * each} GPUs, and {gpus} are visible.")
    return Crew(size, each, max(1, cpus // size))


class Workers:
    """Keeps one pool alive at a time, and ends whatever it started."""

    def __init__(self, launch: Launch | None = None) -> None:
        self._launch = launch or Launch()
        self._stack = ExitStack()
        self._ray: Any = None
        self._local = LocalPool()
        self._remote: RayPool | None = None
        self._loaders: dict[ModelSpec, ModelLoader] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._local.device.free()
            self._dismiss()

    def gpus(self) -> int:
        return self._resource("GPU") if self.is_joined else torch.cuda.device_count()

    @property
    def is_joined(self) -> bool:
        return self._launch.ray.address is not None

    def loader(self, spec: ModelSpec) -> ModelLoader:
        """The checked model, placed as its workers will place it."""
        if spec not in self._loaders:
            placement = self._pool(self._joined_crew(spec)).place(spec) if self.is_joined else None
            loader = ModelLoader(spec, placement)
            self.crew(loader)
            self._loaders[spec] = loader
        return self._loaders[spec]

    def crew(self, loader: ModelLoader) -> Crew:
        if self.is_joined:
            return self._joined_crew(loader.spec)
        needed = sum(each.type == "cuda" for each in loader.devices)
        device = loader.spec.device
        return crew_for(self._launch, device, needed, self.gpus(), torch.get_num_threads())

    def pool_for(self, loader: ModelLoader) -> Pool:
        crew = self.crew(loader)
        if not self.is_joined and crew.size == 1:
            self._dismiss()
            return self._local
        self._local.device.free()
        return self._pool(crew)

    def _joined_crew(self, spec: ModelSpec) -> Crew:
        on_gpus = spec.device != "cpu" and (spec.device != "auto" or self.gpus() > 0)
        return crew_for(self._launch, spec.device, int(on_gpus), self.gpus(), self._resource("CPU"))

    def _pool(self, crew: Crew) -> RayPool:
        if not self._remote or self._remote.crew != crew:
            self._dismiss()
            self._remote = RayPool(self._connect, crew, self._launch.ray.patience)
        return self._remote

    def _dismiss(self) -> None:
        if self._remote:
            self._remote.dismiss()
            self._remote = None

    def _resource(self, name: str) -> int:
        return int(self._connect().cluster_resources().get(name, 0))

    def _connect(self) -> Any:
        if self._ray is None:
            gpus = torch.cuda.device_count()
            cluster = connected(self._launch.ray.address, self._launch.workers or gpus, gpus)
            self._ray = self._stack.enter_context(cluster)
        return self._ray
