"""Loads one of transformers' own model classes, refusing a checkpoint that does not fit it."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers.utils import logging as transformers_logging

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.sources.checkpoint import WEIGHTS_INDEX, Checkpoint

logger = logging.getLogger(__name__)
# Published checkpoints carry these for other uses than filling in text.
SPARE_TENSORS = re.compile(r"\b(pooler|seq_relationship|position_ids|vision_tower)\b")
IN_A_LAYER = re.compile(r"\b(layers?|blocks?)\.\d+\.")
# On a GPU, transformers would by default download compiled kernels from the hub, and run them. A
# checkpoint's config.json could also name one as its attention or its experts.
NO_REMOTE_CODE = {
    "trust_remote_code": False,
    "use_kernels": False,
    "attn_implementation": None,
    "experts_implementation": None,
}


def load_stock_model(model_class: Any, folder: Path, name: str = "", **options: Any) -> Any:
    """`name` stands for the folder in messages."""
    name = name or str(folder)
    # transformers would list every tensor that we leave out on purpose, such as a vision tower.
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        module, loading = model_class.from_pretrained(
            folder, output_loading_info=True, **(NO_REMOTE_CODE | options)
        )
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        raise CheckpointError(f"Cannot load {name}: {first_line(error)}") from None
    finally:
        transformers_logging.set_verbosity(verbosity)
    missing = sorted(loading["missing_keys"])
    if missing:
        raise CheckpointError(f"{name} lacks {len(missing)} tensors, such as {missing[0]}.")
    check_unused(loading["unexpected_keys"], name)
    return module.eval().requires_grad_(False)


def check_unused(tensors: Iterable[str], name: str) -> None:
    """Outside the layers, an unused tensor is usually another task's head, which does no harm."""
    unused = sorted(tensor for tensor in tensors if not SPARE_TENSORS.search(tensor))
    in_layers = [tensor for tensor in unused if IN_A_LAYER.search(tensor)]
    if in_layers:
        raise CheckpointError(f"{name} holds {in_layers[0]}, which its config has no place for.")
    if unused:
        logger.warning("%s holds tensors that the model does not use: %s", name, ", ".join(unused))


@contextmanager
def without_adapter(checkpoint: Checkpoint) -> Iterator[Path]:
    """A folder without the adapter's files, which transformers would otherwise load unchecked."""
    if not checkpoint.adapter:
        yield checkpoint.folder
        return
    index = checkpoint.weights.folder / WEIGHTS_INDEX
    with TemporaryDirectory() as folder:
        for path in (checkpoint.file("config.json"), index, *checkpoint.shards()):
            if path.exists():
                Path(folder, path.name).symlink_to(path.resolve())
        yield Path(folder)
