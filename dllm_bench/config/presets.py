"""Presets: the values that a model, a task or a protocol sets elsewhere in the config."""

from typing import Any

from pydantic import Field

from dllm_bench.options import Options


class Preset(Options):
    when: dict[str, str | list[str]] = Field(default_factory=dict)  # group -> names
    set: dict[str, Any]  # dotted key -> value

    def applies_to(self, names: dict[str, str]) -> bool:
        return all(
            names.get(group) in ([wanted] if isinstance(wanted, str) else wanted)
            for group, wanted in self.when.items()
        )


def preset_values(configs: list[dict[str, Any]], names: dict[str, str]) -> dict[str, Any]:
    """What `configs` set for the run of `names`; later ones win."""
    values: dict[str, Any] = {}
    for config in configs:
        for entry in config.get("presets", []):
            if (preset := Preset.checked(entry, "presets.")).applies_to(names):
                values.update(preset.set)
    return values
