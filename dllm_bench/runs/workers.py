"""Chooses, for each model, between the calling process and Ray."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Self

import torch

from dllm_bench.config.spec import CommandSettings
from dllm_bench.errors import ConfigError
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.judging import BackgroundJudge
from dllm_bench.runs.pool import LocalPool
from dllm_bench.runs.ray_cluster import connected
from dllm_bench.runs.ray_pool import PoolShape, RayPool
from dllm_bench.runs.work import Loaders, Pool

# Below this, threads gain little, and on a busy machine they mostly wait for each other.
MAX_PARAMETERS_ON_ONE_THREAD = 20_000_000
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def takes_one_thread(loader: ModelLoader) -> bool:
    is_chosen = any(os.environ.get(name) for name in THREAD_VARIABLES)
    is_small = loader.parameters <= MAX_PARAMETERS_ON_ONE_THREAD
    return is_small and loader.devices[0].type == "cpu" and not is_chosen


def pool_shape_for(
    settings: CommandSettings, device: str, gpus_needed: int, gpus: int, cpus: int
) -> PoolShape:
    """One copy of the model takes `gpus_needed` (0 on a CPU). `gpus` and `cpus` are the totals."""
    gpus_each = (settings.ray.gpus_per_worker or gpus_needed) if gpus_needed else 0
    if device not in ("auto", "cpu", "cuda"):
        if (settings.workers or 1) > 1 or settings.ray.address:
            raise ConfigError(
                f"model.device={device} names one worker's GPUs. With several workers, leave it "
                "out and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        return PoolShape(1, gpus_each, cpus)
    size = settings.workers or (max(1, gpus // gpus_each) if gpus_each else 1)
    # A cluster may grow to meet the demand; a machine cannot.
    if size * gpus_each > gpus and not settings.ray.address:
        raise ConfigError(f"workers={size} needs {size * gpus_each} GPUs, and {gpus} are visible.")
    return PoolShape(size, gpus_each, max(1, cpus // size))


class Workers:
    """Keeps one pool of workers alive at a time, and stops every process that it started.

    A command opens it once, so that its models stay loaded from one round to the next.
    """

    def __init__(self, settings: CommandSettings | None = None) -> None:
        self._settings = settings or CommandSettings()
        self._stack = ExitStack()
        self.judge = BackgroundJudge()
        self._threads = torch.get_num_threads()
        self._stack.callback(torch.set_num_threads, self._threads)
        self._ray: Any = None
        self._local = LocalPool()
        self._remote: RayPool | None = None
        self._loaders: dict[ModelSpec, ModelLoader] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._local.host.free(is_last=True)
            self._shut_down_remote()
            self.judge.close()

    def gpus(self) -> int:
        return self._resource("GPU") if self.is_joined else torch.cuda.device_count()

    @property
    def is_joined(self) -> bool:
        return self._settings.ray.address is not None

    def loader(self, spec: ModelSpec) -> ModelLoader:
        """A loader for the model, with the devices and precision that its workers will use."""
        if spec not in self._loaders:
            placement = self._pool(self._joined_shape(spec)).place(spec) if self.is_joined else None
            loader = ModelLoader(spec, placement)
            self.shape(loader)
            self._loaders[spec] = loader
        return self._loaders[spec]

    def shape(self, loader: ModelLoader) -> PoolShape:
        if self.is_joined:
            return self._joined_shape(loader.spec)
        needed = sum(device.type == "cuda" for device in loader.devices)
        threads = self._threads_for(loader)
        return pool_shape_for(self._settings, loader.spec.device, needed, self.gpus(), threads)

    def use_threads_for(self, loader: ModelLoader) -> None:
        """A CPU's name holds its thread count, so this comes before the device is named."""
        torch.set_num_threads(self._threads_for(loader))

    def is_loaded(self, loader: ModelLoader) -> bool:
        return (self._remote or self._local).holds(loader)

    def pool_for(self, loader: ModelLoader) -> Pool:
        return self._ready_pool(loader)

    def pools_for(
        self, lanes: Iterable[Loaders]
    ) -> Iterator[tuple[LocalPool | RayPool, list[Loaders]]]:
        """Each pool in turn, with the lanes that it can run. Loaded models come first."""
        by_shape = defaultdict(list)
        for lane in sorted(lanes, key=lambda lane: not all(map(self.is_loaded, lane))):
            by_shape[self.shape(self._widest(lane))].append(lane)
        for alike in by_shape.values():
            yield self._ready_pool(self._widest(alike[0])), alike

    def _widest(self, lane: Loaders) -> ModelLoader:
        """Two models that take turns get the same threads."""
        return max(lane, key=self._threads_for)

    def _ready_pool(self, loader: ModelLoader) -> LocalPool | RayPool:
        self.use_threads_for(loader)
        shape = self.shape(loader)
        if not self.is_joined and shape.size == 1:
            self._shut_down_remote()
            return self._local
        self._local.host.free()
        return self._pool(shape)

    def _threads_for(self, loader: ModelLoader) -> int:
        return 1 if takes_one_thread(loader) else self._threads

    def _joined_shape(self, spec: ModelSpec) -> PoolShape:
        on_gpus = spec.device != "cpu" and (spec.device != "auto" or self.gpus() > 0)
        return pool_shape_for(
            self._settings, spec.device, int(on_gpus), self.gpus(), self._resource("CPU")
        )

    def _pool(self, shape: PoolShape) -> RayPool:
        if not self._remote or self._remote.shape != shape:
            self._shut_down_remote()
            self._remote = RayPool(self._connect, shape, self._settings.ray.patience)
        return self._remote

    def _shut_down_remote(self) -> None:
        if self._remote:
            self._remote.shut_down()
            self._remote = None

    def _resource(self, name: str) -> int:
        return int(self._connect().cluster_resources().get(name, 0))

    def _connect(self) -> Any:
        if self._ray is None:
            gpus = torch.cuda.device_count()
            cluster = connected(self._settings.ray.address, self._settings.workers or gpus, gpus)
            self._ray = self._stack.enter_context(cluster)
        return self._ray
