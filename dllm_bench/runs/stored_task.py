"""Builds the task that grades a stored run again.

A run's folder may come from anyone. So its run.json chooses no secret, no host and no code to
import: those come from the user's own config, or from the command line.
"""

from contextlib import suppress
from typing import Any

from dllm_bench.config.building import build, target_class
from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import names_in, user_folder
from dllm_bench.config.judge_key import same_url
from dllm_bench.config.point import SweepPoint
from dllm_bench.config.values import Values, literal, section
from dllm_bench.errors import BenchError, ConfigError
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.graders.story import StoryGrader
from dllm_bench.store.folder import RunFolder
from dllm_bench.tasks.base import Task

OUR_MODULES = ("dllm_bench.tasks.", "dllm_bench.graders.")
# lm-eval imports the functions that the YAML files in this folder name.
INCLUDE_PATH = "include_path"
# For each backend: a judge file that names no key, and the option that says where the judge is.
KEYLESS = {"openai": ("vllm", "judge.base_url"), "transformers": ("local", "judge.model")}


class UntrustedRunError(BenchError):
    """A stored run asks for something that only the user may choose."""


def configured_task(run: RunFolder) -> dict[str, Any]:
    """The user's file, or ours, for the run's task."""
    name = run.manifest["names"]["task"]
    return group_config("task", name) if name in names_in("task") else {}


def is_trusted_module(target: str) -> bool:
    """Whether a dotted path leads into our package or the user's config folder."""
    if target.startswith(OUR_MODULES):
        return True
    folder = user_folder()
    module = target.partition(".")[0]
    if not (folder and module.isidentifier()):
        return False
    return (folder / f"{module}.py").is_file() or any((folder / module).rglob("*.py"))


def task_class(run: RunFolder) -> type[Task]:
    config = run.manifest["config"]["task"]
    target = str(config.get("_target_"))
    if not (target == configured_task(run).get("_target_") or is_trusted_module(target)):
        raise UntrustedRunError(
            f"Its task is the class {target!r}, and a stored run cannot choose code to import. If "
            "you trust it, pass the folder with the task's YAML file as --config-dir."
        )
    return target_class(config, Task)


def grading_keys(cls: type[Task]) -> set[str]:
    """The keys that `regrade` takes for such a task."""
    options = cls.grading_options | ({INCLUDE_PATH} & cls.model_fields.keys())
    keys = {f"task.{name}" for name in options - {"judge"}}
    if "judge" in options:
        keys |= {"judge", *(f"judge.{name}" for name in JudgeSettings.model_fields)}
    return keys


def check_stored_code(run: RunFolder, typed: Values) -> None:
    """Refuses a stored option that would run code, unless the user's own config has it too."""
    stored = run.manifest["config"]["task"]
    grader = str(stored.get("grader"))
    names_code = {
        "grader": "." in grader and not is_trusted_module(grader),
        INCLUDE_PATH: bool(stored.get(INCLUDE_PATH)),
    }
    for option in names_code.keys() - typed.keys():
        if names_code[option] and stored[option] != configured_task(run).get(option):
            raise UntrustedRunError(
                f"It was graded with task.{option}={stored[option]!r}, and a stored run cannot "
                f"choose code to import. If you trust that code, pass task.{option}= again. A "
                "grader's folder goes in --config-dir."
            )


def configured_judge(values: Values) -> JudgeSettings:
    """The judge that `run` would use with these overrides."""
    task: Any = SweepPoint({"task": "writingprompts"} | values).task()
    return task.judge


def is_same_service(configured: JudgeSettings, stored: JudgeSettings) -> bool:
    if configured.backend == stored.backend == "transformers":
        return configured.model == stored.model  # a local model's name is a download or a path
    return configured.backend == stored.backend and same_url(configured.base_url, stored.base_url)


def judge_file_for(stored: JudgeSettings) -> str | None:
    """The name of the user's judge file, or ours, for the same service."""
    found = {}
    for name in names_in("judge"):
        with suppress(ConfigError):  # a broken or partial file matters only when it is chosen
            configured = configured_judge({"judge": name})
            if is_same_service(configured, stored):
                found[name] = configured
    return max(found, key=lambda name: found[name].api_key_env == stored.api_key_env, default=None)


def judge_for(stored: JudgeSettings, overrides: Values) -> JudgeSettings | None:
    """The judge that the overrides name, or else the user's own config for the stored service."""
    typed = {
        key: literal(value) for key, value in overrides.items() if key.partition(".")[0] == "judge"
    }
    if "judge" in typed:
        return configured_judge(typed)
    name = judge_file_for(stored)
    keyless_file, place = KEYLESS[stored.backend]
    if name is None and place not in typed:
        return None
    kept = {"judge.model": literal(stored.model), "judge.max_tokens": stored.max_tokens}
    return configured_judge({"judge": name or keyless_file} | kept | typed)


def unknown_judge(stored: JudgeSettings) -> UntrustedRunError:
    if stored.backend == "transformers":
        place = stored.model
        cure = "judge.model="
    else:
        place = stored.base_url
        cure = "judge.base_url= (and judge.api_key_env=, for a key)"
    return UntrustedRunError(
        f"Its judge, {place!r}, is not in your config, and a stored run cannot choose a host, a "
        f"download or a key. If you trust it, name it with {cure}. Or choose another with judge=."
    )


def task_for(run: RunFolder, overrides: Values) -> tuple[Task, UntrustedRunError | None]:
    """With an error, the task has the stored judge: it can read verdicts, but must not grade."""
    config = run.manifest["config"]["task"]
    keys = grading_keys(task_class(run))
    values = section({key: overrides[key] for key in keys & overrides.keys()}, "task")
    check_stored_code(run, values)
    if "allow_unsandboxed" in config:
        values.setdefault("allow_unsandboxed", False)  # consent does not travel with a folder
    task = build("task", config, Task, values)
    grader = task.chosen_grader()
    if not isinstance(grader, StoryGrader):
        return task, None
    judge = judge_for(grader.judge, overrides)
    if judge is None:
        return task, unknown_judge(grader.judge)
    return build("task", config, Task, values | {"judge": judge}), None
