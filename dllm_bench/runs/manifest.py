"""The content of run.json: what was run, with which code, on which machine."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import torch

from dllm_bench.hashing import digest
from dllm_bench.routers.storage import provisional_share
from dllm_bench.runs.run_plan import RunPlan, task_code_hash
from dllm_bench.shipped_code import PACKAGE
from dllm_bench.store.folder import FORMAT_VERSION

LIBRARIES = {"dllm-bench", "torch", "transformers", "tokenizers", "numpy", "datasets"}
LIBRARIES |= {"math-verify", "lm_eval"}


@cache
def versions() -> dict[str, str]:
    """`code` is a hash of our source files, which an uncommitted edit changes too."""
    folders = [path for path in sorted(PACKAGE.iterdir()) if path.is_dir()]
    files = [*PACKAGE.glob("*.py"), *(file for folder in folders for file in folder.rglob("*.py"))]
    found = {
        "python": platform.python_version(),
        "code": digest([file.read_bytes() for file in sorted(files)])[:16],
    }
    for library in sorted(LIBRARIES):
        for installed in metadata.distributions(name=library):
            found.setdefault(library, installed.version)
    return found


def release() -> str:
    """Timings are pooled only within one release."""
    return f"dllm-bench {versions().get('dllm-bench')}, torch {torch.__version__}"


def config_for(plan: RunPlan, stored: dict[str, Any] | None) -> dict[str, Any]:
    """The latest command's, but with the batch size and kernels that the first one asked for."""
    config = plan.spec.to_config()
    if stored:
        config["batch_size"] = stored["config"]["batch_size"]
        config["model"]["kernels"] = stored["config"]["model"]["kernels"]
    return config


def provisional_mark(plan: RunPlan) -> dict[str, float]:
    routers = plan.spec.decoder.find_routers(plan.loader.card, plan.spec.settings.gen_length)
    share = provisional_share(routers.values())
    return {"provisional": share} if share else {}


def manifest_for(plan: RunPlan, stored: dict[str, Any] | None) -> dict[str, Any]:
    """A resumed run keeps its first environment, and lists any others that it was resumed in."""
    environment = {
        "versions": versions(),
        "hardware": {
            "device": plan.loader.placement.name,
            "cuda": torch.version.cuda,
            "system": f"{platform.system()} {platform.machine()}",
        },
    }
    manifest = stored or {
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="microseconds"),
        "names": plan.spec.names,
        "model_revision": plan.loader.checkpoint.commit or plan.model_revision,
        "data_hash": plan.selection.data_hash,
        "data_revision": plan.selection.revision,
        "identity": plan.identity,
        **provisional_mark(plan),
        **environment,
        "resumed_with": [],
    }
    known = [{key: manifest[key] for key in environment}, *manifest.get("resumed_with", [])]
    other = plan.spec.other_baseline
    return manifest | {
        "other_baseline": other and {group: other.names[group] for group in ("model", "decoder")},
        "model_content": plan.loader.checkpoint.revision,
        "changed": plan.spec.changed,
        "display": plan.spec.display,
        "task_code": task_code_hash(plan.spec.task),
        "sources": list(plan.sources),
        "config": config_for(plan, stored),
        "resumed_with": known[1:] + ([] if environment in known else [environment]),
    }
