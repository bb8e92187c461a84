"""Loads one of transformers' own model classes, refusing a checkpoint that does not fill it."""

from pathlib import Path
from typing import Any

from transformers.utils import logging

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.models.hardware import is_out_of_memory


def load_stock_model(model_class: Any, folder: Path, **options: Any) -> Any:
    # Its report would list every tensor that we leave out on purpose, such as a vision tower.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        module, loading = model_class.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        raise CheckpointError(f"Cannot load {folder}: {first_line(error)}") from None
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(loading["missing_keys"]):
        raise CheckpointError(f"{folder} lacks {len(missing)} tensors, as {missing[0]}.")
    return module.eval().requires_grad_(False)
