"""Small random checkpoints in the real formats."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

from dllm_bench.models.families.formats import checkpoint_tensors, read_layout
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER

TINY = BUILTIN_FOLDER / "tiny_masked"
TINY_GEMMA = BUILTIN_FOLDER / "tiny_gemma"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def stored_weights(folder):
    shards = folder.glob("model*.safetensors")
    return {name: tensor for shard in shards for name, tensor in load_file(shard).items()}


def write_adapter(folder, base, targets=("q_proj", "v_proj"), **settings):
    """A rank-2 LoRA in PEFT's layout, written without PEFT. Returns B @ A by weight name."""
    random, tensors, products = torch.Generator().manual_seed(0), {}, {}
    for name, weight in sorted(stored_weights(base).items()):
        if name.endswith(tuple(f".{target}.weight" for target in targets)):
            a = 0.3 * torch.randn(2, weight.shape[1], generator=random)
            b = 0.3 * torch.randn(weight.shape[0], 2, generator=random)
            module = "base_model.model." + name.removesuffix(".weight")
            tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
            products[name] = b @ a
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": list(targets)}
    config |= {"task_type": "CAUSAL_LM", "base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    return products


def write_checkpoint(folder, family, layers=2, **changes):
    """Two shards, and an output layer wider than the tokenizer."""
    config = json.loads((TINY / "config.json").read_text())
    if family == "llada":
        config |= {"d_model": 32, "n_layers": layers, "mlp_hidden_size": 48, "embedding_size": 400}
    else:
        config = {
            "model_type": "Dream",
            "vocab_size": 400,
            "hidden_size": 48,
            "intermediate_size": 64,
            "num_hidden_layers": layers,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "max_position_embeddings": 512,
            "rope_theta": 10000.0,
            "rms_norm_eps": 1e-6,
            "mask_token_id": config["mask_token_id"],
        }
    config |= changes
    layout = read_layout(config)
    torch.manual_seed(0)
    tensors = checkpoint_tensors(Transformer(layout.architecture), layout.format)
    # Large weights give peaked, position-dependent predictions, without near ties.
    tensors = {name: each * (6 if each.ndim == 2 else 1) for name, each in tensors.items()}
    shard_of = {name: f"model-{at % 2}.safetensors" for at, name in enumerate(tensors)}
    folder.mkdir(exist_ok=True)
    for shard in set(shard_of.values()):
        save_file(
            {name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(TINY / name, folder)
    return folder


def write_bert(folder):
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh0123456789:"]
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=128,
        initializer_range=0.5,
    )
    BertForMaskedLM(config).save_pretrained(folder)
    return folder
