"""The bytes that DiffusionGemma's sampler reads and writes for one block, with no GPU.

The product's own sampler runs on the meta device, at the real size. An operator that runs by
itself counts its arguments and results. A compiled function counts what the kernels in inductor's
schedule read and write, by inductor's own account. It schedules for tensors on the CPU, but by the
rules that it has for a GPU: Triton's rules of fusion, and no storing of an `exp` for a second use.
"""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch._inductor import config as inductor_config
from torch._inductor import ir
from torch._inductor.exc import InductorError
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from dllm_bench.engine.uniform.sampling import sample
from dllm_bench.models.static import runner
from dllm_bench.models.static.gemma import StaticGemma
from scripts.benchmark import shapes

META = torch.device("meta")
PRODUCTS = {"linear", "matmul", "mm"}  # the output layer, and the signal's product


class Traffic(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = operation(*arguments, **(keywords or {}))
        name = operation.overloadpacket.__name__
        given = tensors_in((arguments, keywords))
        made = tensors_in(result)
        held = {id(tensor.untyped_storage()) for tensor in given}
        is_new = any(id(tensor.untyped_storage()) not in held for tensor in made)
        if name == "gather":
            given = made  # it reads only what it returns
        if name not in PRODUCTS and (is_new or operation._schema.is_mutable):
            self.bytes += sum(tensor.nbytes for tensor in given + made)
        return result


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


class Scheduled(Exception):
    """Stops inductor before it writes any code."""


def scheduled_bytes(compiled: Callable[..., Any], arguments: Any) -> int:
    sizes: list[int] = []

    def note(kernels: list[Any]) -> list[Any]:
        sizes.extend(kernel.get_read_write_buffers_sizes() for kernel in kernels)
        raise Scheduled

    on_cpu = tree_map_only(torch.Tensor, lambda t: torch.empty_like(t, device="cpu"), arguments)
    settings = {"_post_fusion_custom_pass": note, "cpu_backend": "triton"}
    try:
        with inductor_config.patch(settings), mock.patch.object(ir, "is_cpu", lambda _: False):
            compiled(*on_cpu)
    except (BackendCompilerFailed, InductorError) as error:
        if not isinstance(error.inner_exception, Scheduled):
            raise
    if not sizes:
        raise RuntimeError("Inductor scheduled nothing, so there is nothing to count.")
    return sum(sizes)


@torch.inference_mode()
def sampler_bytes(is_compiled: bool) -> int:
    traffic = Traffic()
    compile_function = runner.compiled

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with _disable_current_modes():
                traffic.bytes += scheduled_bytes(compile_function(function), arguments)
                return function(*arguments)

        return call

    network = StaticGemma(shapes.empty_gemma(shapes.gemma_config()))
    if is_compiled:
        network.runner.features.append(runner.COMPILED)
    hidden = torch.empty(shapes.GEMMA_CANVAS, network.width, dtype=torch.bfloat16, device=META)
    temperature = torch.empty(shapes.GEMMA_CANVAS, device=META)
    uniform = temperature.double()
    with mock.patch.object(runner, "compiled", counted), traffic:
        sample(network, hidden, temperature, uniform, shapes.GEMMA_VOCABULARY)
    return traffic.bytes
