"""CI cannot pass while the tests of the reference data are skipped."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SKIPPING = """import pytest

@pytest.fixture
def shared(): ...

def test_of_reference_data(shared): pytest.skip("no file")

def test_of_something_else(): pytest.skip("no browser")
"""


def test_ci_stops_at_once_without_the_reference_data(tmp_path):
    variables = {"CI": "true", "DLLM_BENCH_TEST_DATA": str(tmp_path / "absent")}
    done = subprocess.run(
        ["bash", ROOT / ".ci/run"], env=os.environ | variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "DLLM_BENCH_TEST_DATA" in done.stderr


def test_a_skipped_reference_test_is_a_failure(tmp_path):
    (tmp_path / "test_skipping.py").write_text(SKIPPING)
    variables = {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "reference_data"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "1 failed, 1 skipped" in done.stdout
