"""What a CUDA graph does, on a CPU: record a step's operators once, and replay them blindly."""

import torch
from simulated_gpu.trees import tree_leaves, tree_map
from torch.utils._python_dispatch import TorchDispatchMode

from dllm_bench.models.static import graphs, runner

READS_VALUES = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero"}
READS_VALUES |= {"masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive"}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name, leaves = operation.overloadpacket.__name__, tree_leaves(arguments[1:2])
        by_mask = name.startswith("index") and any(
            torch.is_tensor(leaf) and leaf.dtype == torch.bool for leaf in leaves
        )
        if name in READS_VALUES or by_mask or (name == "where" and len(arguments) == 1):
            raise RuntimeError(f"{name} is not permitted when a stream is capturing")
        result = operation(*arguments, **(keywords or {}))
        self.calls.append((operation, (arguments, keywords or {}), result))
        return result

    def replay(self):
        """No Python of the step runs again. What it did not make is read where it was."""
        made = {}
        for operation, given, recorded in self.calls:
            arguments, keywords = tree_map(lambda leaf: made.get(id(leaf), leaf), given)
            results = tree_leaves(operation(*arguments, **keywords))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if torch.is_tensor(old):
                    assert old.shape == new.shape
                    made[id(old)] = new


def use_recorded_graphs(monkeypatch, *features):
    """Models loaded from now on capture their passes. Returns the list of captures."""
    captures = []

    class RecordedGraphs:
        def __init__(self, device):
            pass

        def capture(self, step):
            with Recording() as recording:
                step()
            captures.append(recording)
            return recording.replay

    monkeypatch.setattr(graphs, "CudaGraphs", RecordedGraphs)
    monkeypatch.setattr(runner, "features_for", lambda _: ["static", "graphs", *features])
    return captures
