"""CUDA's rules for an operator: whether it may mix devices, and whether the host must wait."""

import torch

from simulated_gpu.state import gpu, wait

COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# The host needs these operators' results, or the sizes of their results.
READS = {
    "_local_scalar_dense",
    "_unique2",
    "allclose",
    "argwhere",
    "bincount",
    "equal",
    "is_nonzero",
    "item",
    "masked_select",
    "nonzero",
    "nonzero_numpy",
    "unique_consecutive",
    "unique_dim",
}


def apply_rules(name, args, kwargs, tensors, ends_on_gpu):
    if name in COPIES:
        count_copy(name, args, kwargs, ends_on_gpu)
    elif name in INDEXING and args[0].is_cuda:
        wait_for_indices(args[1])
    elif not name.endswith("_like") and not name.startswith("new_"):
        refuse_host_tensors(name, tensors)
    if name in READS or (name == "where" and len(args) == 1):
        wait(name)
    if name == "_grouped_mm" and args[0].dtype != torch.bfloat16:
        wait("grouped_mm's loop")
    if name == "scaled_dot_product_attention":
        gpu.attention_kernels[attention_kernel(*args, **kwargs)] += 1


def count_copy(name, args, kwargs, ends_on_gpu):
    source = args[1] if name == "copy_" else args[0]
    if not torch.is_tensor(source) or source.is_cuda == ends_on_gpu:
        return
    direction = "upload" if ends_on_gpu else "download"
    gpu.counts[direction] += 1
    is_non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
    if gpu.capturing or not is_non_blocking or not ends_on_gpu:
        wait(direction)


def wait_for_indices(indices):
    for index in indices:
        if index is None:
            continue
        if not index.is_cuda:
            wait("host index")
        elif index.dtype == torch.bool:
            wait("boolean index")


def refuse_host_tensors(name, tensors):
    """A scalar on the host may join tensors on the device."""
    if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


def attention_kernel(query, key, value, attn_mask=None, *_, **__):
    """The kernel that CUDA could take, by the rules of sdp_utils.cpp and kernel_forward.h."""
    parts = (query, key, value)
    alignment = 16 // query.element_size()
    head_width = query.shape[-1]
    if head_width % alignment or any(part.stride(-1) != 1 for part in parts):
        return "math"
    if attn_mask is None and query.element_size() == 2 and head_width <= 256:
        return "flash"
    if query.shape[1] != key.shape[1] or query.dtype == torch.float64:
        return "math"
    offsets = [n for part in parts for n in (part.storage_offset(), *part.stride()[:-1])]
    return "misaligned" if any(offset % alignment for offset in offsets) else "efficient"
