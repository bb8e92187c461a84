"""Chooses a model's tokenizer and chat template, and finds its end tokens."""

from pathlib import Path

from transformers import (
    AutoTokenizer,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    Qwen2Tokenizer,
)

from dllm_bench.errors import CheckpointError, ConfigError, first_line
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.sources.files import read_json

TOKENIZER_HINT = "Name a tokenizer's folder or hub id with model.tokenizer=."
# DiffuCoder fills the rest of its canvas with this.
FILLER_TOKEN = "<|dlm_pad|>"


def load_tokenizer(folder: Path, stock_model: bool) -> PreTrainedTokenizerBase:
    """LLaDA and Dream name remote tokenizer classes, so their class is chosen from their files."""
    if stock_model:
        load = AutoTokenizer.from_pretrained
    elif (folder / "tokenizer.json").exists():
        load = PreTrainedTokenizerFast.from_pretrained
    elif (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        load = Qwen2Tokenizer.from_pretrained
    else:
        raise CheckpointError(
            f"{folder} has no tokenizer.json, nor vocab.json with merges.txt. {TOKENIZER_HINT}"
        )
    if not stock_model:
        # Without this file the chat template would be silently dropped.
        if not (folder / "tokenizer_config.json").exists():
            raise CheckpointError(f"{folder} has no tokenizer_config.json. {TOKENIZER_HINT}")
        read_json(folder / "tokenizer_config.json")
    try:
        tokenizer = load(folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises bare Exceptions
        raise CheckpointError(
            f"Cannot read the tokenizer in {folder} ({first_line(error)}). {TOKENIZER_HINT}"
        ) from None
    # With its vocabulary file missing, transformers builds a tokenizer of special tokens only.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise CheckpointError(f"{folder} has no tokenizer with a vocabulary. {TOKENIZER_HINT}")
    return tokenizer


def read_chat_template(file: str, tokenizer: PreTrainedTokenizerBase) -> str:
    """From a Jinja file, or from a JSON file such as another model's tokenizer_config.json."""
    path = Path(file).expanduser()
    option = f"model.chat_template={file}"
    try:
        template = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"{option} is not true, false or a readable template file ({first_line(error)})."
        ) from None
    if path.suffix == ".json":
        template = read_json(path).get("chat_template", "")
    if not (isinstance(template, str) and template.strip()):
        raise ConfigError(f"{option} holds no chat template.")
    probe = "Is this prompt kept?"
    try:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": probe}],
            chat_template=template,
            add_generation_prompt=True,
            tokenize=False,
        )
    except Exception as error:  # a template can raise whatever its expressions do
        raise ConfigError(f"{option} cannot be rendered: {first_line(error)}") from None
    if probe not in text:
        raise ConfigError(f"{option} leaves out the prompt, which it gets in `messages`.")
    return template


def declared_end_ids(checkpoint: Checkpoint, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The end and padding tokens that a checkpoint names. A fine-tune ends answers with either."""
    configs = [checkpoint.config]
    generation = checkpoint.file("generation_config.json")
    if generation.exists():
        configs.append(read_json(generation))
    declared = [tokenizer.pad_token_id]
    for config in configs:
        for key in ("eos_token_id", "pad_token_id"):
            value = config.get(key)
            declared += value if isinstance(value, list) else [value]
    # Only special tokens count, because an id left at a default such as 0 may be an ordinary word.
    special = [id for id, token in tokenizer.added_tokens_decoder.items() if token.special]
    other_roles = (tokenizer.bos_token_id, tokenizer.unk_token_id)
    ids = [id for id in special if id in declared and id not in other_roles]
    filler = tokenizer.get_vocab().get(FILLER_TOKEN)
    if filler is not None:
        ids.append(filler)
    return sorted(set(ids))
