"""Where config files are found: in conf/, and in the user's own folder."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dllm_bench.errors import ConfigError, unknown
from dllm_bench.models.families.table import FAMILIES, MASKED_LM, TINY_MODELS

CONF = Path(__file__).parent.parent / "conf"
CONFIG_DIR_VARIABLE = "DLLM_BENCH_CONFIG_DIR"
GROUPS = ("model", "decoder", "task", "protocol", "judge")
FAMILY_CONFIGS = [name for family in (*FAMILIES.values(), MASKED_LM) for name in family.configs]
# These files hold defaults, which a preset may change. Any other file is a user's, even in conf/,
# and its values beat the presets.
BUILT_IN = {
    "model": " ".join([*FAMILY_CONFIGS, *TINY_MODELS.values(), "qwen2_5_7b_base"]),
    "decoder": "adablock autoregressive d2cache daedal dkv_cache dllm_cache dpad eb_decode "
    "eb_sampler fast_dllm fast_dllm_v2 flowblock klass learn2pd llada2_threshold lsp oba prophet "
    "sdar token_editing vanilla wino",
    "task": "arc_challenge countdown custom gpqa gsm8k hellaswag humaneval lm_eval math500 mbpp "
    "mmlu piqa running_totals sudoku truthfulqa winogrande writingprompts",
    "judge": "gemini llama_cpp local vllm",
}


@contextmanager
def user_configs(folder: str | None) -> Iterator[None]:
    """Search `folder` too. It goes through the environment, so that child processes see it."""
    before = os.environ.get(CONFIG_DIR_VARIABLE, "")
    os.environ[CONFIG_DIR_VARIABLE] = folder or before
    try:
        user_folder()
        yield
    finally:
        os.environ[CONFIG_DIR_VARIABLE] = before


def user_folder() -> Path | None:
    folder = os.environ.get(CONFIG_DIR_VARIABLE)
    if not folder:
        return None
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise ConfigError(f"The config folder {folder} does not exist.")
    if str(path) not in sys.path:
        sys.path.append(str(path))  # it holds the modules that its files and task.grader name
    return path


def config_folders() -> list[Path]:
    """The user's comes first, so that its files replace ours."""
    folder = user_folder()
    return [folder, CONF] if folder else [CONF]


def files_in(group: str) -> list[Path]:
    return [file for folder in config_folders() for file in sorted((folder / group).glob("*.yaml"))]


def names_in(group: str) -> list[str]:
    return sorted({file.stem for file in files_in(group)})


def config_file(config_name: str) -> Path:
    """The file behind a name such as `decoder/lsp`."""
    if config_name == "config":  # one in the user's folder is the root of another application
        return CONF / "config.yaml"
    for folder in config_folders():
        path = folder / f"{config_name.removesuffix('.yaml')}.yaml"
        if path.is_file():
            return path
    group, _, name = config_name.rpartition("/")
    raise unknown(group or "config", name, names_in(group))


def search_path(config_name: str) -> list[Path]:
    """The config folders. The one that holds `config_name` comes first, as Hydra requires."""
    folders = config_folders()
    return folders[::-1] if config_file(config_name).is_relative_to(CONF) else folders


def is_built_in(config_name: str) -> bool:
    group, _, name = config_name.partition("/")
    if group in ("config", "hydra"):
        return True
    is_our_name = name in BUILT_IN.get(group, "").split()
    return is_our_name and config_file(config_name).is_relative_to(CONF)


def is_checkpoint(model: str) -> bool:
    """Whether `model=` gives a folder or a hub id, in place of a config's name."""
    return model not in names_in("model") and ("/" in model or Path(model).is_dir())
