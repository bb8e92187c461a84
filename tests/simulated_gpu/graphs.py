"""Stand-ins for CUDA's graphs and streams.

As on a real GPU, a capture changes no memory, and a graph knows only the addresses of what it
reads. Destroying a graph frees the cuBLAS workspace of its stream, even if other graphs use that
workspace (pytorch#193402).
"""

import weakref
from contextlib import contextmanager
from itertools import count

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from simulated_gpu.state import gpu, wait
from simulated_gpu.trees import storage_id, tree_leaves, tree_map

PRODUCTS = {"mm", "addmm", "bmm", "linear", "matmul"}  # these need a workspace
STREAMS = 32  # torch hands out this many in turn


class Workspace:
    pass


class Address:
    """Where a tensor lay during the capture. It does not keep that memory alive."""

    def __init__(self, tensor):
        self._storage = StorageWeakRef(tensor.untyped_storage())
        self.id = self._storage.cdata
        self._dtype = tensor.dtype
        self._layout = (tensor.storage_offset(), tensor.shape, tensor.stride())

    def tensor(self, temporaries):
        storage = temporaries.get(self.id)
        if storage is None:
            storage = torch.UntypedStorage._new_with_weak_ptr(self.id)
        if storage is None:
            raise RuntimeError("CUDA error: an illegal memory access (a graph read a freed tensor)")
        return torch.empty(0, dtype=self._dtype).set_(storage, *self._layout)


def address_of(value):
    return Address(value) if torch.is_tensor(value) else value


class Graph:
    def __init__(self):
        self.stream = None
        self._calls = []
        self._temporaries = set()  # the storages that were allocated during the capture
        self._workspaces = set()

    def record(self, operator, name, args, kwargs):
        writes = hasattr(operator, "_schema") and operator._schema.is_mutable
        if writes and storage_id(args[0]) not in self._temporaries:
            result = args[0]  # a capture executes nothing
        else:
            result = operator(*args, **kwargs)
        given = {storage_id(leaf) for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
        allocated = {
            index: Address(leaf)
            for index, leaf in enumerate(tree_leaves(result))
            if torch.is_tensor(leaf) and storage_id(leaf) not in given
        }
        self._temporaries.update(address.id for address in allocated.values())
        if name in PRODUCTS:
            self._workspaces.add(weakref.ref(gpu.workspaces[gpu.stream]))
        if writes or allocated:
            self._calls.append((operator, tree_map(address_of, (args, kwargs)), allocated))
        return result

    def replay(self):
        gpu.counts["replay"] += 1
        if any(workspace() is None for workspace in self._workspaces):
            raise RuntimeError("CUDA error: an illegal memory access (a freed cuBLAS workspace)")
        temporaries = {}

        def read(value):
            return value.tensor(temporaries) if isinstance(value, Address) else value

        with _disable_current_modes():
            for operator, addresses, allocated in self._calls:
                args, kwargs = tree_map(read, addresses)
                results = tree_leaves(operator(*args, **kwargs))
                for index, address in allocated.items():
                    temporaries[address.id] = results[index].untyped_storage()

    def __del__(self, gpu=gpu):  # the module's names may be gone when Python exits
        if gpu.capturing:
            gpu.counts["graph destroyed during a capture"] += 1
        gpu.workspaces.pop(self.stream, None)


class Stream:
    _numbers = count()

    def __init__(self, *_):
        self.id = 1 + next(self._numbers) % STREAMS

    def __eq__(self, other):
        return self.id == other.id

    def wait_stream(self, other):
        pass


@contextmanager
def on_stream(stream):
    before = gpu.stream
    gpu.stream = stream.id
    try:
        yield
    finally:
        gpu.stream = before


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    wait("device", is_explicit=True)
    gpu.counts["capture"] += 1
    graph.stream = stream.id
    with on_stream(stream):
        gpu.capturing = graph
        try:
            yield
        finally:
            gpu.capturing = None
