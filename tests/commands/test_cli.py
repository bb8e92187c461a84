import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


def imports_torch(*arguments):
    code = "import sys; from dllm_bench.cli import main; main(sys.argv[1:])"
    code += "; print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    return {"True": True, "False": False}[done.stdout.split()[-1]]


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["run", "decoder=typo"]])
def test_answers_without_torch(arguments):
    assert not imports_torch(*arguments)


def test_report_needs_no_torch(bench):
    bench.run("limit=1")
    assert not imports_torch("report", str(bench.root))
    assert (bench.root / "summary.csv").exists()


def test_list(bench):
    listed = bench.call("list").out
    assert all(name in listed for name in ("llada_1_5", "fast_dllm", "threshold", "gsm8k", "tiny"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["rnu"], 2, "Did you mean run"),
        (["run", "limit=-1"], 2, "limit=-1"),
        (["run", "model.device=tpu"], 2, "model.device='tpu'"),
        (["run", "model.source=/no/such/folder"], 1, "does not exist"),
        (["run", "task=gsm8k", "task.data=/no/such.jsonl"], 1, "does not exist"),
        (["report", "/no/such/folder"], 1, "not a folder"),
    ],
)
def test_errors_are_one_line_and_a_status(bench, arguments, status, message):
    outcome = bench.call(*arguments)
    assert outcome.status == status
    [line] = outcome.err.splitlines()
    assert message in line


def test_an_installed_wheel_runs_from_any_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    skipped = shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "__pycache__")
    shutil.copytree(PROJECT, source, symlinks=True, ignore=skipped)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, source], check=True)
    shutil.rmtree(source)
    assert {each.name.split("-")[0] for each in site.iterdir()} == {
        "bin",
        "dllm_bench",
        "hydra_plugins",
    }
    code = "import sys, dllm_bench.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    reproduce = ["reproduce", "paper=lsp", "scale=tiny", "table=1", "task=sudoku", "limit=1"]
    reproduce += ["workers=1", "decoder.min_margin=2"]  # naming a floor skips its calibration
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, 'site'); {code}", *reproduce],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert str(site) in done.stdout
    assert "Accuracy" in done.stdout
    assert "replay-data" in (tmp_path / "results/tiny/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "-m", "seed=range(0,1000000)"], ["seed", "10,000"]),
        (["run", "-m", "seed=shuffle(range(0,10000000000))"], ["seed", "10,000"]),
        (["run", "-m", "decoder.threshold=range(0,1,1e-9)"], ["decoder.threshold", "10,000"]),
        (["run", "-m", "seed=range(999)", "limit=range(1,999)"], ["seed and limit", "10,000"]),
        (["run", "-m", "seed=range(0,5,0)"], ["seed", "step"]),
        (["run", "workers=1000000"], ["workers", "4096"]),
        (["run", "decoder=vanilla", "decoder.steps=4000000000"], ["decoder.steps", "1000000"]),
        (["reproduce", "seed=range(5000)"], ["seed", "100"]),
    ],
)
def test_a_request_beyond_the_limits_is_refused_by_name(bench, arguments, named):
    outcome = bench.call(*arguments, f"output_dir={bench.root}")
    assert outcome.status == 2
    assert all(word in outcome.err for word in named), outcome.err
