"""One point of a sweep: from the user's values, the files and the presets to a RunSpec."""

import logging
import re
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, get_args

from dllm_bench.config.building import BASES, META_KEYS, Built, build, target_class
from dllm_bench.config.checkpoints import configs_for, lacks_cache, likely_family, which_model
from dllm_bench.config.compose import group_config, group_file, root, root_values
from dllm_bench.config.display import display_of
from dllm_bench.config.groups import GROUPS, is_checkpoint, names_in
from dllm_bench.config.judge_key import withheld_key
from dllm_bench.config.pairs import decoder_class, wrong_pair
from dllm_bench.config.presets import PRESET_GROUPS, preset_values
from dllm_bench.config.spec import COMMAND_KEYS, CommandSettings, RunSettings, RunSpec
from dllm_bench.config.values import DELETED, SAMPLING_KEYS, Values, flatten, interpolate, section
from dllm_bench.engine.decoder import BaseDecoder, Decoder
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.models.spec import ModelSpec
from dllm_bench.options import Options
from dllm_bench.tasks.base import Task

logger = logging.getLogger(__name__)
PEER = "peer"  # as a `baseline_model`, the one that the model's own file names
HARDWARE_KEYS = ("model.device", "model.dtype", "model.kernels")
HYDRA_CHOICE = re.compile(rf"\$\{{hydra:runtime\.choices\.({'|'.join(GROUPS)})\}}")


def resolved_value(key: str, user_values: Values) -> str | None:
    """One of the user's values that is needed before the presets are known."""
    values = {k: v for k, v in user_values.items() if k not in GROUPS and v is not DELETED}
    if values.get(key) is None:
        return None
    return str(interpolate({key: values[key]}, root_values() | values)[key])


def chosen_names(user_values: Values) -> dict[str, str]:
    """`model.source=` with no model stands for `model=`, so that the default's presets stay out."""
    chosen = {group: str(user_values[group]) for group in GROUPS if group in user_values}
    if "model" not in chosen:
        source = resolved_value("model.source", user_values)
        if source and is_checkpoint(source):
            chosen["model"] = source
    return chosen


def model_configs(model: str, user_values: Values) -> tuple[str, ...]:
    """The names in conf/model that `model=` may stand for."""
    if not is_checkpoint(model):
        return (model,)
    values = {"model.source": model} | user_values
    source = resolved_value("model.source", values) or model
    return configs_for(source, resolved_value("model.revision", values))


def given_values(model: str, user_values: Values) -> Values:
    """The user's dotted keys, with `sources.MODEL` turned into this model's `model.source`."""
    sources = section(user_values, "sources")
    for name in sources:
        if name not in names_in("model"):
            valid = [f"sources.{known}" for known in names_in("model")]
            raise unknown("key", f"sources.{name}", valid)
    given = {"model.source": sources[model]} if sources.get(model) else {}
    for key, value in user_values.items():
        if key not in GROUPS and not key.startswith("sources."):
            given[key] = value
    return given


def run_values(spec: RunSpec) -> Values:
    return flatten(spec.to_config()) | spec.names


def has_uncached_form(decoder: Decoder) -> bool:
    cache = type(decoder).model_fields.get("cache")
    return cache is not None and "none" in get_args(cache.annotation)


@cache
def warn_of_no_peer(model: str) -> None:
    logger.warning("%s has no `peer:` in its file, so its runs keep their own baseline.", model)


class SweepPoint:
    """Built-in files give the defaults. Presets beat those, and what the user sets beats both."""

    def __init__(self, user_values: Values, model_config: str | None = None) -> None:
        """`user_values` may choose in each group, as in `task`, and set any dotted key.

        `model_config` picks one of the configs that a folder or a hub id may follow.
        """
        self._user_values = user_values
        chosen = chosen_names(user_values)
        model_name = (root().choices | chosen)["model"]
        self._model_configs = model_configs(model_name, user_values)
        model_config = model_config or self._model_configs[0]
        model = group_config("model", model_config)
        models_choices = {
            group: model[group] for group in ("protocol", "decoder") if group in model
        }
        self.names = root().choices | models_choices | chosen
        self.given = given_values(model_name, user_values)
        self._defaults = root_values()
        self._from_user_files: Values = {}
        for group, name in (self.names | {"model": model_config}).items():
            file = group_file(group, name)
            self._defaults |= flatten(file.config)
            self._from_user_files |= file.user_values
        if is_checkpoint(model_name):
            self._defaults["model.source"] = model_name
            self._from_user_files.pop("model.source", None)
        configs = {group: section(self._defaults | self.given, group) for group in GROUPS}
        if "_target_" not in configs["decoder"]:
            decoder_class(self.names["decoder"])  # which explains what the file lacks
        self._classes = {group: target_class(configs[group], base) for group, base in BASES.items()}
        self._decoder_class = target_class(configs["decoder"], BaseDecoder)
        family = likely_family(configs["model"])
        self._kind = family.kind if family else None
        if family:
            self._defaults["baseline"] = family.baseline
        self._presets = preset_values(configs, self.names, model_config)

    def pair_fault(self) -> ConfigError | None:
        needed = self._decoder_class.model_kinds
        if self._kind is None or self._kind in needed:
            return None
        reason = self._decoder_class.kinds_reason
        return wrong_pair(self.names["decoder"], needed, self.names["model"], self._kind, reason)

    @cached_property
    def keys(self) -> set[str]:
        """Every key that means something at this point."""
        options = {group: set(cls.model_fields) for group, cls in self._classes.items()}
        options["decoder"] = self._decoder_class.options_for(self._kind)
        options["task"].discard("judge")  # it is built from the judge group
        keys = {f"{group}.{option}" for group in options for option in options[group]}
        keys |= {"decoder._target_", "task._target_"}
        keys |= {f"{group}.presets" for group in PRESET_GROUPS}
        return keys | {*RunSettings.model_fields, *COMMAND_KEYS}

    @cached_property
    def variables(self) -> set[str]:
        """The user's own keys that an interpolation refers to."""
        text = str([self._defaults, self._presets, self.given])
        return {key for key in self.given if re.search(rf"\$\{{{re.escape(key)}[.}}\[]", text)}

    def resolve(self) -> RunSpec:
        """A checkpoint that may follow several configs runs only if they agree on this run."""
        spec = self._resolve()
        first, *others = self._model_configs
        for other in others:
            ours = run_values(spec)
            theirs = run_values(SweepPoint(self._user_values, other)._resolve())
            differing = {key: value for key, value in ours.items() if value != theirs.get(key)}
            if "decoder" in differing:  # the options of two decoders are bound to differ too
                differing = {"decoder": ours["decoder"]}
            if differing:
                raise which_model(spec.model.source, first, other, differing)
        return spec

    def _resolve(self) -> RunSpec:
        settings = RunSettings.checked({key: self._values[key] for key in RunSettings.model_fields})
        if settings.baseline not in names_in("decoder"):
            raise unknown("baseline", settings.baseline, names_in("decoder"))
        model = self._build("model", ModelSpec)
        decoder = self._build("decoder", BaseDecoder)
        changed = self._changed("model", model) | self._changed("decoder", decoder)
        if self._must_drop_cache(model, decoder):
            decoder = self._build("decoder", BaseDecoder, cache="none")
            changed["decoder.cache"] = "none"  # which names the run in every table
        decoder.check_length(settings.gen_length)
        task = self.task(settings.data_root)
        changed |= self._changed("task", task)
        names = {group: self.names[group] for group in GROUPS if group != "judge"}
        display = display_of(names["decoder"], section(self._values, "decoder"), type(decoder))
        other = self.baseline_run() if self.baseline_model else None
        settings = settings.model_copy(update={"baseline_model": self.baseline_model})
        return RunSpec(
            names, model, decoder, task, settings, changed, display=display, other_baseline=other
        )

    def _must_drop_cache(self, model: ModelSpec, decoder: BaseDecoder) -> bool:
        """A cache that the user asked for stays, and is refused on a model that has none."""
        if not (isinstance(decoder, Decoder) and decoder.needs_cache):
            return False
        is_asked_for = self.given.get("decoder.cache", DELETED) is not DELETED
        return not is_asked_for and has_uncached_form(decoder) and lacks_cache(model)

    @cached_property
    def baseline_model(self) -> str | None:
        """The name of the model that the baseline runs on. None if it is this point's own."""
        name = self._values["baseline_model"]
        if name == PEER:
            name = self._values.get("model.peer")
            if name is None and self._kind != "autoregressive":
                warn_of_no_peer(self.names["model"])
        if name is None or name == self.names["model"]:
            return None
        if not is_checkpoint(str(name)) and name not in names_in("model"):
            raise unknown("baseline_model", str(name), [PEER, *names_in("model")])
        return str(name)

    def with_values(self, values: Values) -> "SweepPoint":
        return SweepPoint(self._user_values | self.names | values)

    def baseline_run(self) -> RunSpec:
        point = self.baseline()
        fault = point.pair_fault()
        if fault:
            raise ConfigError(f"{fault} Choose another decoder with baseline=.")
        return point.resolve()

    def baseline(self) -> "SweepPoint":
        """The same point with the baseline decoder, which samples its tokens in the same way."""
        if self.baseline_model:
            return self._on_model(self.baseline_model).baseline()
        shared = {
            key: value
            for key, value in self._user_values.items()
            if key in SAMPLING_KEYS or not key.startswith("decoder.")
        }
        return SweepPoint(shared | self.names | {"decoder": self._values["baseline"]})

    def _on_model(self, model: str) -> "SweepPoint":
        """Another model gets this point's prompts, length and hardware, and its own decoder."""
        values = {key: value for key, value in self._presets.items() if key.startswith("task.")}
        for key, value in self._user_values.items():
            is_of_this_model = key.partition(".")[0] in ("model", "decoder")
            if key in (*HARDWARE_KEYS, *SAMPLING_KEYS) or not is_of_this_model:
                values[key] = value
        if "+" in str(values.get("model.device")):  # only DiffusionGemma is split over devices
            values["model.device"] = values["model.device"].partition("+")[0]
        values |= {group: self.names[group] for group in ("task", "protocol", "judge")}
        values["gen_length"] = self._values["gen_length"]
        return SweepPoint(values | {"model": model, "baseline_model": None})

    def command_settings(self) -> CommandSettings:
        return CommandSettings.of({key: self._values[key] for key in COMMAND_KEYS})

    def task(self, data_root: str | None = None) -> Task:
        values: Values = {}
        if "judge" in self._classes["task"].model_fields:
            values["judge"] = self._build("judge", JudgeSettings)
        if data_root:
            folder = Path(data_root).expanduser() / self.names["task"]
            if not folder.parent.is_dir():
                raise ConfigError(f"data_root={data_root} is not a folder.")
            if folder.is_dir() and "task.data" not in self.given | self._presets:
                values["data"] = str(folder)
        return self._build("task", Task, **values)

    def _build(self, group: str, base: type[Built], **values: Any) -> Built:
        return build(group, section(self._values, group), base, values)

    def _applicable(self, values: Values) -> Values:
        """Without the options that only other points of the sweep have."""
        return {k: v for k, v in values.items() if k in self.keys or k.split(".")[0] not in BASES}

    @cached_property
    def _usual(self) -> Values:
        """The values if the command line and the experiment set nothing."""
        return self._defaults | self._applicable(self._presets) | self._from_user_files

    @cached_property
    def _values(self) -> Values:
        def with_choices(value: Any) -> Any:
            """Hydra knows only the choices of the whole sweep, and not this point's."""
            is_text = isinstance(value, str)
            return HYDRA_CHOICE.sub(lambda found: self.names[found[1]], value) if is_text else value

        values = self._usual | self._applicable(self.given)
        values |= withheld_key([self._defaults, self._presets, self._from_user_files, self.given])
        kept = {
            key: with_choices(value)
            for key, value in values.items()
            if value is not DELETED and not key.endswith(".presets")
        }
        return interpolate(root_values() | kept, self._class_defaults)

    @cached_property
    def _class_defaults(self) -> Values:
        return {
            f"{group}.{option}": field.default
            for group, cls in self._classes.items()
            for option, field in cls.model_fields.items()
            if not field.is_required() and not field.default_factory
        }

    def _changed(self, group: str, built: Options) -> Values:
        """The options of this group that the user has moved off their usual values."""
        usual = self._class_defaults | self._usual
        actual = built.model_dump(mode="json")
        given = section(self._applicable(self.given), group)
        values = {f"{group}.{key}": actual[key] for key in given if key not in META_KEYS}
        return {key: value for key, value in values.items() if value != usual.get(key, DELETED)}


def check_keys(points: list[SweepPoint], other_keys: Iterable[str] = ()) -> None:
    """A key must apply somewhere in the sweep. `other_keys` are the command's own."""
    valid = {key for point in points for key in point.keys}
    for key in sorted({key for point in points for key in point.given} - valid):
        group = key.partition(".")[0]
        if group in BASES:
            owners = " or ".join(sorted({point.names[group] for point in points}))
            options = (k for k in valid if k.startswith(f"{group}.") and not k.endswith(META_KEYS))
            raise unknown(f"{owners} key", key, options)
        if group == "experiment":
            raise ConfigError(
                "An experiment's file must start with the line `# @package _global_`."
            )
        if not any(key in point.variables for point in points):
            raise unknown("key", key, {*valid, *GROUPS, "suite", "experiment", *other_keys} - {key})
