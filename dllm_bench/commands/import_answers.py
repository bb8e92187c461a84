"""`dllm-bench import`."""

import logging
from contextlib import closing
from pathlib import Path

from dllm_bench.config.groups import names_in
from dllm_bench.config.overrides import single_values
from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.spec import RunSpec
from dllm_bench.config.values import Values
from dllm_bench.errors import ConfigError, DataError, unknown
from dllm_bench.report.summary import readable_runs, write_summary
from dllm_bench.report.tables.terminal import render
from dllm_bench.runs.importing.matching import Matcher
from dllm_bench.runs.importing.rows import FileOptions, read_answers
from dllm_bench.runs.importing.storing import ImportedRun
from dllm_bench.runs.judging import BackgroundJudge
from dllm_bench.runs.plan import missing_grader_needs
from dllm_bench.runs.verdict_log import Grading
from dllm_bench.tasks.files import SUFFIXES
from dllm_bench.words import counted

logger = logging.getLogger(__name__)
LABELS = ("name", "model", "baseline")  # these take any text
RUN_KEYS = ("task", "judge", "protocol", "seed", "data_seed", "data_root", "output_dir")
UNNAMED_MODEL = "imported"


def named_files(path: Path, name: str | None) -> dict[str, Path]:
    """Each file of a folder becomes a run of its own."""
    if not path.is_dir():
        return {name or path.stem: path}
    files = [file for file in sorted(path.glob("[!.]*")) if file.name.lower().endswith(SUFFIXES)]
    if not files:
        raise DataError(f"{path} holds no JSON Lines, JSON, CSV, TSV or Parquet file.")
    by_name = {"-".join(filter(None, [name, file.stem])): file for file in files}
    if len(by_name) < len(files):
        raise DataError(f"Two files in {path} have one name. Import them one at a time.")
    return by_name


def spec_for(values: Values, model: str | None) -> RunSpec:
    """The task and settings that `run` would have. Its model and decoder are never used."""
    if "task" not in values:
        raise ConfigError("Say which task these answers are to, as in task=gsm8k.")
    # The default model is a toy, whose protocol must not reach the task.
    defaults = {"model": model} if model in names_in("model") else {"protocol": "eb_decode"}
    point = SweepPoint(defaults | values)
    check_keys([point])
    return point.resolve()


def plan_imports(path: Path, values: Values) -> list[ImportedRun]:
    """Every file is checked before any is stored."""
    valid = [*LABELS, *FileOptions.model_fields, *RUN_KEYS]
    stray = [key for key in values if key not in valid and not key.startswith(("task.", "judge."))]
    if stray:
        raise unknown("key", stray[0], valid)
    as_text = {key: str(value) for key, value in values.items() if value is not None}
    options = FileOptions.checked({key: as_text.get(key) for key in FileOptions.model_fields})
    files = named_files(path, as_text.get("name"))
    rows = {name: read_answers(file, options) for name, file in files.items()}

    run_values = {key: value for key, value in values.items() if key.partition(".")[0] in RUN_KEYS}
    spec = spec_for(run_values, as_text.get("model"))
    baseline = as_text.get("baseline", spec.settings.baseline)
    settings = spec.settings.model_copy(update={"baseline": baseline, "limit": None})
    for need in missing_grader_needs([spec]):
        logger.warning("%s. `dllm-bench regrade %s` grades it later.", need, settings.output_dir)
    selection = spec.task.select(None, settings.items_seed)
    matcher = Matcher(spec.task, selection)
    grading = Grading(spec.task, spec.changed)
    runs = []
    for name, file in files.items():
        names = spec.names | {"model": as_text.get("model") or UNNAMED_MODEL, "decoder": name}
        run = ImportedRun(names, grading, settings, selection, file, matcher.responses(rows[name]))
        run.check_against_stored()
        runs.append(run)
    return runs


def import_answers(path: Path, overrides: list[str]) -> int:
    values = single_values(overrides)
    runs = plan_imports(path.expanduser(), values)
    with closing(BackgroundJudge(beside_decoding=False)) as judge:
        for run in runs:
            run.store(judge)
            logger.info("Imported %s into %s", counted(len(run.answers), "answer"), run.path)
        failures = judge.finish()
    root = runs[0].path.parent
    summary = write_summary(root, readable_runs(root)[0])
    imported = summary[summary["run"].isin([run.path.name for run in runs])]
    print(render(imported))
    if "baseline" in values and imported["baseline"].isna().any():
        message = (
            "%s has no run named %s with the same model, data and seed, so none is paired yet."
        )
        logger.warning(message, root, values["baseline"])
    return int(bool(failures) or imported["errors"].any())
