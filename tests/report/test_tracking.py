"""W&B's real client, offline and against a mock server; and a sweep on submitit's executor."""

import gzip
import json
import shutil
import socket
import struct
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from commandline import read_jsonl, untimed, write_jsonl
from made_up_runs import write_run, write_table
from servers import serving
from wandb.proto.wandb_internal_pb2 import Record

from dllm_bench.config.spec import WandbSettings
from dllm_bench.metrics.tables.grid import read_grid
from dllm_bench.report import figures, tracking
from dllm_bench.report.summary import readable_runs
from dllm_bench.report.tracking.uploads import run_uploads
from dllm_bench.report.writing import write_report

TINY_MASKED = Path(__file__).parents[2] / "dllm_bench/checkpoints/tiny_masked"
BLOCK, HEADER = 32768, 7
SWEEP = ["-m", "decoder=vanilla,fast_dllm", "task=sudoku", "trace_items=2"]


def records(file):
    """W&B keeps its records in LevelDB's log format."""
    content, at, pending = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        if (room := BLOCK - at % BLOCK) < HEADER:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(pending)
            pending = b""


def offline_runs(root):
    runs = []
    for file in sorted(root.glob("wandb/offline-run-*/*.wandb")):
        every = list(records(file))
        run = next(each.run for each in every if each.HasField("run"))
        items = [item for each in every for item in each.history.item]
        logged = {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}
        config = {each.key: json.loads(each.value_json) for each in run.config.update}
        runs.append(
            {"run": run, "logged": logged, "config": config, "files": file.parent / "files"}
        )
    return runs


def wandb_server(refusals, accepted):
    """Refuses the run ids in `refusals` with (status, message), and lists the others."""

    def answer(request):
        query, id = request.get("query", ""), (request.get("variables") or {}).get("name")
        if "upsertBucket" in query and id in refusals:
            return refusals[id][0], {"errors": [{"message": refusals[id][1]}]}
        if "upsertBucket" in query:
            accepted.append(id)
            bucket = {"id": id, "name": id, "project": {"name": "p", "entity": {"name": "e"}}}
            return 200, {"data": {"upsertBucket": {"bucket": bucket}}}
        if "viewer" in query:
            return 200, {"data": {"viewer": {"id": "u", "entity": "e", "teams": {"edges": []}}}}
        if query.lstrip().startswith("mutation"):
            return 400, {"errors": [{"message": "This mock stores no files."}]}
        return 200, {"data": {"project": None}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            is_zipped = self.headers["Content-Encoding"] == "gzip"
            status, reply = answer(json.loads(gzip.decompress(body) if is_zipped else body))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    return serving(Handler)


@pytest.fixture(autouse=True)
def nobody_is_logged_in(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def test_the_named_metrics_come_back_and_a_resumed_run_keeps_its_id(bench):
    assert "2 runs logged offline" in bench.run(*SWEEP, "limit=2").err
    first = {each["config"]["names"]["decoder"]: each for each in offline_runs(bench.root)}
    ours, row = first["fast_dllm"], bench.summary().set_index("decoder").loc["fast_dllm"]
    for name in ("accuracy", "tpf", "tps", "flip_rate", "alpha", "r", "break_even_margin"):
        assert ours["logged"][name] == pytest.approx(row[name])
    assert ours["config"]["decoder"]["threshold"] == 0.9
    assert ours["run"].run_group == first["vanilla"]["run"].run_group != ""
    figure = ours["files"] / ours["logged"]["figures/sweep-accuracy_tpf.path"]
    assert figure.read_bytes().startswith(b"\x89PNG")

    bench.run(*SWEEP, "limit=2")
    assert len(offline_runs(bench.root)) == 2
    bench.run(*SWEEP, "limit=3")
    later = [each for each in offline_runs(bench.root) if each["logged"]["n"] == 3]
    assert {(each["run"].run_id, each["run"].run_group) for each in later} == {
        (each["run"].run_id, each["run"].run_group) for each in first.values()
    }


def uploaded(root):
    """All that `wandb sync` would send."""
    files = [
        *root.glob("wandb/offline-run-*/*.wandb"),
        *root.glob("wandb/offline-run-*/files/**/*"),
    ]
    return b"".join(file.read_bytes() for file in files if file.is_file())


@pytest.fixture
def private_run(bench, tmp_path):
    """The overrides of a run whose every path and text holds `private`."""
    folder = shutil.copytree(TINY_MASKED, tmp_path / "private-models/checkpoint")
    data = write_jsonl(tmp_path / "private.jsonl", [{"prompt": "private 1+1", "answer": "2"}])
    task = ("task=custom", f"task.data={data}", "task.prompt=private {{ prompt }}")
    return *task, "task.suffix=private", f"model.source={folder}", "gen_length=8"


def test_by_default_no_text_path_or_host_is_logged(bench, private_run, tmp_path):
    bench.run(*private_run)
    [run] = offline_runs(bench.root)
    assert (run["logged"]["n"], run["run"].host) == (1, "")
    assert run["config"]["model"]["source"].startswith("checkpoint #")
    assert [
        text for text in ("private", str(tmp_path)) if text.encode() in uploaded(bench.root)
    ] == []
    files = [file for file in run["files"].rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".png"}


def test_a_figure_for_wandb_names_no_path_and_no_template(bench, private_run, monkeypatch):
    for suffix in ("private", "private2"):
        bench.run(*private_run, f"task.suffix={suffix}", "wandb.mode=disabled")
    drawn = []
    monkeypatch.setattr(figures, "write_figures", lambda results, *_: drawn.append(results) or [])
    next(run_uploads(bench.root, dict.fromkeys(bench.folders, ""), bench.root)).figures()
    assert len({row.cell.task for row in drawn[0].rows}) == 2
    assert "private" not in str([(row.cell, row.facts) for row in drawn[0].rows])


def test_prompts_and_answers_go_on_request_unless_they_may_not_be_published(bench):
    bench.run("-m", "task=sudoku,countdown", "limit=1", "wandb.mode=disabled")
    restricted, open_run = bench.folders
    manifest = json.loads((restricted / "run.json").read_text())
    manifest["names"]["task"] = "gpqa"
    (restricted / "run.json").write_text(json.dumps(manifest))
    runs = [tracking.Tracked(folder, "group") for folder in bench.folders]
    tracking.track(bench.root, runs, WandbSettings(samples=True))
    logged = {each["config"]["names"]["task"]: each for each in offline_runs(bench.root)}
    assert "samples.path" not in logged["gpqa"]["logged"]
    ours = logged["sudoku"]
    table = json.loads((ours["files"] / ours["logged"]["samples.path"]).read_text())
    texts = [each["text"] for each in read_jsonl(open_run / "samples.jsonl")]
    assert [line[table["columns"].index("text")] for line in table["data"]] == texts


@pytest.mark.parametrize(
    ("file", "mode", "offline"),
    [
        ("wandb/settings", "offline", 1),
        (".config/wandb/settings", "disabled", 0),
        (None, "dryrun", 1),
    ],
)
def test_wandbs_own_settings_are_obeyed(bench, monkeypatch, tmp_path, file, mode, offline):
    """`wandb offline` and `wandb disabled` write such a file."""
    write_table(bench.root, {("sudoku", "Ours"): {"right": [1]}})
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_CONFIG_DIR", raising=False)
    monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
    if file:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text(f"[default]\nmode = {mode}\n")
    else:
        monkeypatch.setenv("WANDB_MODE", mode)
    accepted = []
    with wandb_server({}, accepted) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        track_all_tables(bench.root)
    assert (accepted, len(offline_runs(bench.root))) == ([], offline)


def track_all_tables(root):
    report = write_report(root, readable_runs(root)[0])
    tracking.track_tables(root, report, list(report.results), WandbSettings())


def test_a_cell_is_one_wandb_run_with_the_tables_label_and_values(bench):
    """Both methods have one decoder, and take their accuracy and speed from different runs."""
    methods = ("Native", "Native (256)")
    runs = {("sudoku", method): {"right": [1, 0], "serving_passes": 5} for method in methods}
    write_table(bench.root, runs, denoising_only=True)
    write_run(bench.root / "runs/batched", "sudoku", [1, 0, 1, 1])
    grid = read_grid(bench.root / "ours-table1.grid.json")
    cells = [cell.model_copy(update={"accuracy_runs": ["runs/batched"]}) for cell in grid.cells]
    grid.model_copy(update={"cells": cells}).save(bench.root)
    track_all_tables(bench.root)
    logged = offline_runs(bench.root)
    names = sorted(each["run"].display_name for each in logged)
    assert names == [f"M on sudoku: {method}" for method in methods]
    assert {(each["logged"]["accuracy"], each["logged"]["tpf"]) for each in logged} == {(75, 2)}


def test_a_deleted_run_gets_a_new_id_and_only_another_failure_goes_offline(
    bench, monkeypatch, caplog
):
    bench.run("-m", "decoder=vanilla,fast_dllm,lsp", "limit=1", "wandb.mode=disabled")
    # The client gives up at once on status 410, and retries 409 until its time is up.
    deleted = "run e/p/id was previously created and deleted; try a new run id"
    refusals = {"gone": (410, deleted), "conflict": (409, deleted), "other": (400, "Not now.")}
    files, accepted = [folder / "wandb.json" for folder in bench.folders], []
    for file, id in zip(files, refusals, strict=True):
        file.write_text(json.dumps({"id": id, "logged": "an earlier row"}))
    monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
    with wandb_server(refusals, accepted) as url, caplog.at_level("INFO", tracking.__name__):
        monkeypatch.setenv("WANDB_BASE_URL", url)
        runs = [tracking.Tracked(folder, "group") for folder in bench.folders]
        tracking.track(bench.root, runs, WandbSettings())
    ids = [json.loads(file.read_text())["id"] for file in files]
    assert ids == [*dict.fromkeys(filter(None, accepted)), "other"]
    assert [run["run"].run_id for run in offline_runs(bench.root)] == ["other"]
    assert caplog.text.count("under a new id") == 2
    assert "2 runs logged to the project" in caplog.text


def test_a_sweep_is_logged_once_after_its_last_model_has_decoded(bench, monkeypatch):
    calls = []

    def track(root, runs, settings):
        calls.append([len(read_jsonl(tracked.run / "samples.jsonl")) for tracked in runs])

    monkeypatch.setattr(tracking, "track", track)
    bench.run("-m", "model.dtype=float32,bfloat16", "limit=1")
    assert calls == [[1, 1]]


def test_a_broken_wandb_costs_no_result(bench, monkeypatch, tmp_path):
    (tmp_path / "wandb.py").write_text("raise RuntimeError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "W&B failed (RuntimeError: a broken install)" in bench.run("limit=1").err
    (tmp_path / "wandb.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr(tracking, "STARTUP_SECONDS", 0)
    monkeypatch.setattr(tracking, "SECONDS_PER_RUN", 0.2)
    assert "took too long" in bench.run("limit=1").err
    assert "W&B" not in bench.run("limit=1", "wandb.mode=disabled").err
    assert bench.row()["status"] == "complete"


def test_a_submitit_sweep_on_the_local_executor(bench, tmp_path):
    sweep = ["-m", "task=sudoku,countdown", "decoder=lsp,fast_dllm", "limit=2", "baseline=lsp"]
    sweep.append("wandb.mode=disabled")
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=9"]
    assert "speed-up" in bench.run(*sweep, *launcher).out
    assert len(list(bench.root.glob("jobs/*/.submitit/*/*_result.pkl"))) == 2
    bench.run(*sweep, f"output_dir={tmp_path / 'direct'}")
    assert len(bench.folders) == 4
    for folder in bench.folders:
        ours, direct = (
            each / "samples.jsonl" for each in (folder, tmp_path / "direct" / folder.name)
        )
        assert untimed(read_jsonl(ours)) == untimed(read_jsonl(direct))


@pytest.mark.parametrize(
    ("override", "message"),
    [("hydra/launcher=submitit", "submitit_slurm"), ("hydra.launcher.partiton=a", "partiton")],
)
def test_a_wrong_launcher_key_is_named(bench, override, message):
    outcome = bench.attempt("hydra/launcher=submitit_slurm", override)
    assert (outcome.status, message in outcome.err) == (2, True)
