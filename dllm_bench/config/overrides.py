"""Lets a command line be typed more freely than Hydra's grammar allows.

Paths and prompt templates need no quotes, an option needs no `+`, `suite=` stands for several
tasks, and `model=` may be a folder or a hub id.
"""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from hydra.errors import HydraException

from dllm_bench.config.compose import CHECKPOINT_KEY, group_config, quoted, read_file, root_values
from dllm_bench.config.groups import GROUPS, files_in, is_checkpoint, names_in
from dllm_bench.config.values import DELETED, Values, literal
from dllm_bench.errors import ConfigError

MAX_RUNS = 10_000  # in one sweep
# These are taken as typed, because `007` and `1e3` are good folder names.
PATH_KEYS = {"output_dir", "data_root", "ray.address", "task.data", "routers.data"}
PATH_KEYS |= {"model.source", "model.tokenizer", "decoder.routers"}
PATH_KEYS |= {"model.revision", "task.revision"}  # and good starts of a commit's hash
TEXT_KEYS = {"task.prompt", "task.suffix", "task.stop", "task.choice_instruction"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_value(text: str) -> Override:
    """The value of `key=value`, quoted or escaped where Hydra would misread it."""
    key = key_of(text)
    _, equals, raw = text.partition("=")
    if not equals or not key:
        raise ConfigError(f"Cannot read '{text}': write key=value, as in limit=10.")
    if key in TEXT_KEYS:
        # In Jinja and LaTeX, `${` is text unless the name of a resolver or of a key follows it.
        heads = "|".join([*GROUPS, *root_values()])
        raw = literal(raw, rf"\$\{{(?![\w.]+:|(?:{heads})\b)")
    is_path = key in PATH_KEYS or key.startswith("sources.")
    if is_path and raw != "null" and not set(raw) & set(",'\""):
        raw = quoted(raw)
    try:
        return OverridesParser.create().parse_override(f"value={raw}")
    except HydraException:
        return OverridesParser.create().parse_override(f"value={quoted(raw)}")


def to_hydra(overrides: list[str]) -> list[str]:
    """The same overrides in Hydra's own grammar. Of two for one key, the later holds."""
    by_key = {key_of(text): text for text in overrides}
    if "suite" in by_key:
        if "task" in by_key:
            raise ConfigError("Give task= or suite=, not both.")
        suites = (group_config("suite", str(s)) for s in parse_override(by_key.pop("suite"))[1])
        tasks = [task for suite in suites for task in suite["tasks"]]
        by_key = {"task": f"task={','.join(tasks)}"} | by_key
    return [line for key, text in by_key.items() for line in hydra_lines(key, text)]


def hydra_lines(key: str, text: str) -> list[str]:
    if key.startswith("hydra") or "/" in key or "@" in key:
        return [text]
    is_group = key in (*GROUPS, "experiment") or (text[0] in "+~" and bool(files_in(key)))
    if text.startswith("~"):
        # Hydra removes only a key that has a value, and a preset's key has none yet.
        return [text] if is_group or "=" in text else [f"++{key}=''", text]
    parsed = parse_value(text)
    raw = str(parsed.input_line).removeprefix("value=")
    if not is_group:
        typed_key = text.partition("=")[0]
        return [f"{typed_key}={raw}" if parsed.is_sweep_override() else f"++{key}={raw}"]
    prefix = "" if key in GROUPS else "+"
    name = parsed.value()
    if parsed.is_sweep_override() or isinstance(name, list):
        return [f"{prefix}{key}={raw}"]
    if key == "model" and is_checkpoint(str(name)):
        return [f"++{CHECKPOINT_KEY}={quoted(name)}"]
    read_file(f"{key}/{name}")  # for our error messages, which name the nearest right file
    return [f"{prefix}{key}={quoted(name)}"]


def check_sweep_size(keys: str, count: float) -> None:
    if count > MAX_RUNS:
        raise ConfigError(
            f"Sweeping {keys} asks for {count:,.0f} runs, and the limit is {MAX_RUNS:,}. Sweep "
            "fewer values, or split the sweep into several commands."
        )


def parse_override(text: str) -> tuple[str, list[Any]]:
    """The key, and its one value or the values that it sweeps."""
    key = key_of(text)
    if text.startswith("~"):
        return key, [DELETED]
    override = parse_value(text)
    if not override.is_sweep_override():
        return key, [override.value()]
    if override.is_interval_sweep():
        raise ConfigError(f"{key}: an interval needs a search. For a sweep, use range(a,b,step).")
    sweep = override.value()
    if isinstance(sweep, RangeSweep):
        if not sweep.step:
            raise ConfigError(f"{key}: the step of a range cannot be 0.")
        check_sweep_size(key, ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step)
    if isinstance(sweep, Glob):
        values = sweep.filter(names_in(key))
    else:
        parser = OverridesParser.create()
        encoded = override.sweep_string_iterator()
        values = [parser.parse_override(f"value={value}").value() for value in encoded]
    if not values:
        raise ConfigError(f"'{text}' sweeps no values.")
    return key, values


def takes_one_value(key: str) -> ConfigError:
    return ConfigError(f"{key} takes one value. Quote one with a comma: \"{key}='a,b'\".")


def single_values(overrides: list[str]) -> Values:
    """For a command that sweeps nothing."""
    values = {}
    for key, given in map(parse_override, overrides):
        if len(given) > 1:
            raise takes_one_value(key)
        values[key] = given[0]
    return values
