"""Where there is no GPU, the CUDA tests run on the simulated one."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

TESTS = Path(__file__).parent
ALLOWED_SKIP = "needs more GPUs"


def files_with_cuda_tests():
    """Collecting the other files would only cost time."""
    files = sorted(TESTS.glob("*/test_*.py"))
    return [file for file in files if "mark.cuda" in file.read_text(encoding="utf-8")]


def test_the_cuda_tests_pass_on_the_simulated_gpu(tmp_path):
    if torch.cuda.is_available():
        pytest.skip("they run on the real GPU")
    report = tmp_path / "report.xml"
    options = ["--simulated-gpu", "-m", "cuda", "-q", "--tb=short", f"--junitxml={report}"]
    options += [f"--basetemp={tmp_path / 'inner'}", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, *files_with_cuda_tests()]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    results = ElementTree.parse(report)
    skips = [skip.get("message") for skip in results.iter("skipped")]
    assert set(skips) <= {ALLOWED_SKIP}
    assert len(list(results.iter("testcase"))) > len(skips)
