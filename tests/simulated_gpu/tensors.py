"""Tensors that say they are on the GPU, while their values lie in a tensor on the host."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_gpu.graphs import PRODUCTS, Workspace
from simulated_gpu.rules import apply_rules
from simulated_gpu.state import gpu
from simulated_gpu.trees import storage_id, tree_leaves, tree_map

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=GPU
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})

    def __repr__(self):
        return f"OnGpu({self.inner!r})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")

    def data_ptr(self):
        return self.inner.data_ptr()

    def backward(self):
        """Autograd's engine needs a real accelerator, so each parameter gets a made-up gradient."""
        seen = set()
        nodes = [self.grad_fn]
        while nodes:
            node = nodes.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                node.variable.grad = torch.ones_like(node.variable)


class GpuMode(TorchDispatchMode):
    """Catches the operators that name the GPU but are given none of its tensors."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def names_gpu(value):
    return isinstance(value, torch.device) and value.type == "cuda"


def on_host(value):
    if isinstance(value, OnGpu):
        return value.inner
    return CPU if names_gpu(value) else value


def dispatch(operator, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    gpu_tensors = [leaf for leaf in leaves if isinstance(leaf, OnGpu)]
    if not gpu_tensors and not any(map(names_gpu, leaves)):
        return operator(*args, **kwargs)
    name = operator.overloadpacket.__name__
    is_conversion = name in ("to", "type_as") or name.endswith("_like")
    if is_conversion and operator.has_kernel_for_dispatch_key(COMPOSITE):
        with GpuMode():  # its parts show whether anything is copied, and to where
            return operator._op_dk(COMPOSITE, *args, **kwargs)
    ends_on_gpu = result_is_on_gpu(name, args, kwargs)
    apply_rules(name, args, kwargs, filter(torch.is_tensor, leaves), ends_on_gpu)
    result = execute(operator, name, *tree_map(on_host, (args, kwargs)))
    return wrap(result, gpu_tensors) if ends_on_gpu else result


def result_is_on_gpu(name, args, kwargs):
    if name == "copy_":
        return args[0].is_cuda
    return names_gpu(kwargs.get("device") or GPU)


def execute(operator, name, args, kwargs):
    gpu.operators[name] += 1
    if name == "histc" and not args[0].is_floating_point():
        operator = histogram_of_integers
    if name in PRODUCTS and gpu.stream not in gpu.workspaces:
        gpu.workspaces[gpu.stream] = Workspace()
    if gpu.capturing:
        return gpu.capturing.record(operator, name, args, kwargs)
    return operator(*args, **kwargs)


def histogram_of_integers(values, *args, **kwargs):
    """CUDA has this kernel, and the CPU does not."""
    return torch.histc(values.float(), *args, **kwargs).to(values.dtype)


def wrap(result, given):
    """The result's tensors on the GPU. `given` are the operator's arguments that lay there."""
    by_identity = {id(tensor.inner): tensor for tensor in given}
    by_storage = {storage_id(tensor.inner): tensor for tensor in given}

    def wrap_one(value):
        if not torch.is_tensor(value) or value.is_meta:
            return value
        if id(value) in by_identity:
            return by_identity[id(value)]
        base = by_storage.get(storage_id(value))
        if base is None or base.is_inference() == torch.is_inference_mode_enabled():
            return OnGpu(value)
        with torch.inference_mode(base.is_inference()):  # a view is of the same kind as its base
            return OnGpu(value)

    return tree_map(wrap_one, result)
