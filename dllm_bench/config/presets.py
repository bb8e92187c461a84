"""Presets: what a decoder's, model's, task's or protocol's file sets elsewhere in the config."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import Field

from dllm_bench.config.building import BASES, target_class
from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import GROUPS, is_checkpoint, names_in
from dllm_bench.config.spec import RunSettings
from dllm_bench.config.values import Values, flatten
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.options import Options

PRESET_GROUPS = ("decoder", "model", "task", "protocol")


class Preset(Options):
    when: dict[str, str | list[str]] = Field(default_factory=dict)  # group -> names
    set: dict[str, Any]  # dotted key -> value

    def names_for(self, group: str) -> list[str]:
        wanted = self.when.get(group, [])
        return [wanted] if isinstance(wanted, str) else wanted

    def applies_to(self, names: dict[str, str]) -> bool:
        return all(names[group] in self.names_for(group) for group in self.when)

    def values(self) -> Values:
        """A group's options may be written nested, too."""
        nested = {key: value for key, value in self.set.items() if key in GROUPS}
        dotted = {key: value for key, value in self.set.items() if key not in GROUPS}
        return dotted | flatten(nested)

    def check(self, names: dict[str, str]) -> None:
        """Refuse a misspelt name or key, which would otherwise do nothing, in silence."""
        for group in self.when:
            if group not in GROUPS:
                raise unknown("group", group, GROUPS)
            for name in self.names_for(group):
                if name not in names_in(group) and not (group == "model" and is_checkpoint(name)):
                    raise unknown(group, name, names_in(group))
        for key in self.values():
            group = key.partition(".")[0]
            if key in self._valid_keys(group, names):
                continue
            candidates: list[str] = []
            for searched in [group] if group in BASES else BASES:
                candidates += self._valid_keys(searched, names)
            raise unknown("key", key, set(candidates))

    def _valid_keys(self, group: str, names: dict[str, str]) -> Iterator[str]:
        """The run's choice comes first, since reading the group's other files takes time."""
        yield from RunSettings.model_fields
        if group in BASES:
            for name in self.names_for(group) or [names[group], *names_in(group)]:
                with suppress(ConfigError):  # a broken file matters only when it is chosen
                    cls = target_class(group_config(group, name), BASES[group])
                    yield from (f"{group}.{option}" for option in cls.model_fields)


def presets_in(group: str, config: Values) -> list[Preset]:
    """A protocol's file holds nothing but its presets."""
    other_keys = sorted(config.keys() - {"presets"})
    if group == "protocol" and other_keys:
        raise unknown("key", other_keys[0], ["presets"])
    entries = config.get("presets") or []
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ConfigError("`presets` must be a list, as in `- set: {gen_length: 256}`.")
    return [Preset.checked(entry, "presets.") for entry in entries]


def preset_values(
    configs: dict[str, Values], names: dict[str, str], model_config: str | None = None
) -> Values:
    """What the presets set for a run. Each group beats those before it.

    A folder or a hub id also gets the presets for `model_config`, the name that it follows.
    """
    values: Values = {}
    followed = names | {"model": model_config} if model_config else names
    for group in PRESET_GROUPS:
        try:
            for preset in presets_in(group, configs.get(group, {})):
                preset.check(names)
                if preset.applies_to(names) or preset.applies_to(followed):
                    values |= preset.values()
        except ConfigError as error:
            raise ConfigError(f"In {group}/{names[group]}.yaml: {error}") from None
    return values
