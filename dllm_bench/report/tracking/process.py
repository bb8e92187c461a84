"""The process that `tracking` starts. It reads its request from the standard input."""

import json
import os
import secrets
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import wandb

from dllm_bench.errors import first_line
from dllm_bench.hashing import digest
from dllm_bench.report.privacy import WITHHELD, may_publish
from dllm_bench.report.tracking import Figure
from dllm_bench.report.tracking.uploads import Upload, cell_uploads, run_uploads
from dllm_bench.store.files import write_file
from dllm_bench.store.folder import ITEMS, SAMPLES, VERDICTS, RunFolder

MAX_SAMPLES = 2000
# W&B raises the same class of error for a deleted run as for a server that is down.
DELETED_RUN = "previously created and deleted"
SAMPLE_COLUMNS = (
    "id",
    "prompt",
    "text",
    "correct",
    "extracted",
    "answer_tokens",
    "passes",
    "seconds",
)
# Turns off all that the client would gather by itself.
SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "host": "",
    "program": "dllm-bench",
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def is_logged_in() -> bool:
    """From the environment and the user's files alone."""
    try:
        return bool(wandb.login(prompt=False, verify=False))
    except wandb.Error:
        return False


def samples_table(runs: list[RunFolder]) -> wandb.Table:
    rows: list[Any] = []
    for run in runs:
        items = run.read(ITEMS)
        verdicts = run.read(VERDICTS)
        for id, sample in run.read(SAMPLES).items():
            line = items.get(id, {}) | verdicts.get(id, {}) | sample
            rows.append([line.get(column) for column in SAMPLE_COLUMNS])
    columns: list[Any] = list(SAMPLE_COLUMNS)
    return wandb.Table(columns=columns, data=rows[:MAX_SAMPLES], allow_mixed_types=True)


def new_record() -> dict[str, str]:
    return {"id": secrets.token_hex(8), "logged": ""}


def read_record(upload: Upload) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(upload.record.read_bytes())
        return {key: str(record[key]) for key in ("id", "logged")}
    return new_record()


def log(upload: Upload, id: str, settings: dict[str, Any]) -> None:
    media: dict[str, Any] = {}
    if settings["samples"] and upload.runs:
        if all(may_publish(run.manifest) for run in upload.runs):
            media["samples"] = samples_table(upload.runs)
        else:
            print(f"W&B, {upload.name}: {WITHHELD}")
    with wandb.init(
        id=id,
        name=upload.name,
        group=settings["group"] or upload.group,
        job_type=upload.job_type,
        config=upload.config,
        allow_val_change=True,  # a larger limit extends a run
        resume="allow" if settings["mode"] == "online" else None,
        settings=wandb.Settings(**SETTINGS),
        **{key: settings[key] for key in ("mode", "project", "entity", "dir")},
    ) as tracked:
        for figure in upload.figures():
            image = wandb.Image(figure.png, caption=figure.caption)
            media[f"figures/{Path(figure.png).stem}"] = image
        tracked.log(upload.values | media)


def log_under_usable_id(upload: Upload, settings: dict[str, Any]) -> None:
    """W&B refuses the id of a run that was deleted there, so such a run gets a new id."""

    def log_under(record: dict[str, str]) -> None:
        # The id is stored first, so that a failure halfway does not orphan a W&B run.
        write_file(upload.record, json.dumps(record))
        log(upload, record["id"], settings)

    try:
        log_under(read_record(upload))
    except wandb.Error as error:
        if DELETED_RUN not in str(error):
            raise
        print(f"W&B: the run {upload.name} was deleted there, so it is logged under a new id.")
        log_under(new_record())


def fingerprint(upload: Upload, settings: dict[str, Any]) -> str:
    return digest(upload.values, settings | {"dir": None})


def with_client_settings(settings: dict[str, Any], root: Path) -> dict[str, Any]:
    """Fills in what our keys leave open, as the client reads it from its files and variables."""
    client = wandb.setup().settings
    mode = "offline" if client.mode == "dryrun" else client.mode
    if mode not in ("offline", "disabled"):
        mode = "online" if is_logged_in() else "offline"
    return settings | {
        "mode": mode,
        "project": settings["project"] or client.project or "dllm-bench",
        "entity": settings["entity"] or client.entity,
        "group": settings["group"] or client.run_group,
        "dir": Path(os.environ.get("WANDB_DIR") or root),
    }


def uploads_for(request: dict[str, Any], scratch: Path) -> list[Upload]:
    root = Path(request["root"])
    groups = {Path(run): group for run, group in request["runs"].items()}
    uploads = list(run_uploads(root, groups, scratch)) if groups else []
    for table, figures in request["tables"].items():
        drawn = [Figure(*figure) for figure in figures]
        uploads += cell_uploads(root, table, drawn, scratch)
    return uploads


def main(request: dict[str, Any], scratch: Path) -> None:
    settings = with_client_settings(request["settings"], Path(request["root"]))
    if settings["mode"] == "disabled":
        return
    logged = Counter[str]()
    for upload in uploads_for(request, scratch):
        if read_record(upload)["logged"] == fingerprint(upload, settings):
            continue
        try:
            log_under_usable_id(upload, settings)
        except wandb.Error as error:
            if settings["mode"] == "offline":
                raise
            print(f"W&B cannot be reached ({first_line(error)}); going on offline.")
            settings["mode"] = "offline"
            wandb.teardown()
            log_under_usable_id(upload, settings)
        record = read_record(upload) | {"logged": fingerprint(upload, settings)}
        write_file(upload.record, json.dumps(record))
        logged[settings["mode"]] += 1
    if logged["online"]:
        print(f"W&B: {logged['online']} runs logged to the project {settings['project']}.")
    if logged["offline"]:
        print(f"W&B: {logged['offline']} runs logged offline, in {settings['dir'] / 'wandb'}.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(json.load(sys.stdin), Path(temporary))
