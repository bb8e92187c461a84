"""`make setup` with stand-ins for Python and nvidia-smi, which record what they are asked to do."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nvidia import write_nvidia_smi, write_program

ROOT = Path(__file__).parents[2]
PLAIN = "install --quiet torch==2.13.0"
PIP = "install --quiet --upgrade --constraint constraints.txt pip"
PROJECT = (
    "install --quiet --constraint constraints.txt --build-constraint constraints.txt "
    "--editable .[dev]"
)
PYTHON = """case "$*" in
  *version_info*) exec {real} -IS -c "import sys; sys.version_info = {version}; $2";;
  *torch_build.py) exec {real} -S "$@";;
  *INCLUDEPY*) echo "{include}";;
  *__version__*) [ -n "$HAS_TORCH" ] && echo "$HAS_TORCH";;
  *is_available*) [ "$HAS_TORCH" = 2.13.0+cu126 ];;
  "-m pip --version") ;;
  "-m pip"*) shift 2; echo "$*" >> "{log}";;
  "-m venv"*) for folder; do :; done
    [ "$3" != --clear ] || rm -r "$folder"
    mkdir -p "$folder/bin"; cp "$0" "$folder/bin/python"; touch "$folder/pyvenv.cfg";;
esac"""


class Machine:
    def __init__(self, folder):
        self.programs, self.venv, self.log = folder / "bin", folder / "venv", folder / "pip.log"
        self.programs.mkdir()
        self.log.touch()
        for name in ("make", "sh", "touch", "mkdir", "cp", "rm"):
            (self.programs / name).symlink_to(shutil.which(name))
        write_program(self.programs / "gcc", "")
        self.header = folder / "Python.h"
        self.header.touch()
        self.add_python("python3")

    def add_python(self, path, version=(3, 12, 1, "final", 0)):
        facts = {"real": sys.executable, "log": self.log, "include": self.header.parent}
        write_program(self.programs / path, PYTHON.format(version=version, **facts))

    def make(self, *arguments, **variables):
        return subprocess.run(
            ["make", f"VENV={self.venv}", *arguments],
            cwd=ROOT,
            env={"PATH": str(self.programs), **variables},
            capture_output=True,
            text=True,
        )

    def pip_calls(self, *arguments, **variables):
        done = self.make("setup", *arguments, **variables)
        assert done.returncode == 0, done.stderr
        first, *others = self.log.read_text().splitlines()
        assert first == PIP
        return others

    def refusal(self, *arguments):
        done = self.make("setup", *arguments)
        assert done.returncode and not self.venv.exists() and not self.log.read_text()
        return done.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def from_index(build):
    return f"{PLAIN} --index-url https://download.pytorch.org/whl/{build}"


@pytest.mark.parametrize("has_nvidia_smi", [False, True])
def test_with_no_gpu_plain_pip_installs_torch_once(machine, has_nvidia_smi):
    if has_nvidia_smi:
        write_nvidia_smi(machine.programs, driver=None)
    assert machine.pip_calls() == [PLAIN, PROJECT]
    assert machine.pip_calls() == [PLAIN, PROJECT]


@pytest.mark.parametrize(
    ("driver", "capability", "build"),
    [
        ("580.65.06", "9.0", "cu130"),
        ("590.44", "7.5", "cu130"),
        ("580.65.06", "7.0", "cu126"),
        ("575.57.08", "9.0", "cu126"),
        ("525.60.13", "8.0", "cu126"),
        ("570.86.10", "10.0", "cu129"),
        ("570.86.10", "8.0 10.0", "cu129"),
        ("580.65.06", "9.0 7.0", "cu126"),
    ],
)
def test_the_build_fits_the_driver_and_the_card(machine, driver, capability, build):
    write_nvidia_smi(machine.programs, driver, *capability.split())
    assert machine.pip_calls() == [PLAIN if build == "cu130" else from_index(build), PROJECT]


def test_gpus_that_no_one_build_serves_are_refused_first(machine):
    write_nvidia_smi(machine.programs, "580.65.06", "7.0", "10.0")
    assert "TORCH_BUILD=cu130` for the newest" in machine.refusal()
    assert machine.pip_calls("TORCH_BUILD=cu126") == [from_index("cu126"), PROJECT]


@pytest.mark.parametrize(("missing", "message"), [("Python.h", "-dev"), ("bin/gcc", "C compiler")])
def test_a_gpu_needs_what_triton_compiles_with(machine, tmp_path, missing, message):
    (tmp_path / missing).unlink()
    assert message in machine.refusal("TORCH_BUILD=cu126")  # as on a login node
    write_nvidia_smi(machine.programs, "580.65.06")
    assert message in machine.refusal()
    assert machine.pip_calls("WITHOUT_COMPILING=1") == [PLAIN, PROJECT]


def test_a_cpu_needs_no_headers(machine):
    machine.header.unlink()
    assert machine.pip_calls() == [PLAIN, PROJECT]


def test_a_driver_too_old_for_any_build_is_refused_first(machine):
    write_nvidia_smi(machine.programs, "470.57.02")
    assert "driver 470 is too old" in machine.refusal()
    assert machine.pip_calls("TORCH_BUILD=cpu") == [from_index("cpu"), PROJECT]


@pytest.mark.parametrize(
    ("driver", "torch", "call"),
    [
        (None, "torch==2.11.0", "install --quiet torch==2.11.0"),
        ("550.54", "torch==2.11.0", from_index("cu126").replace("2.13", "2.11")),
        ("550.54", "/wheels/torch.whl", "install --quiet /wheels/torch.whl"),
    ],
)
def test_the_user_may_choose_torch(machine, driver, torch, call):
    write_nvidia_smi(machine.programs, driver)
    assert machine.pip_calls(f"TORCH={torch}") == [call, PROJECT]


@pytest.mark.parametrize(("installed", "is_removed"), [("cu130", True), ("cu126", False)])
def test_an_installed_torch_is_removed_only_if_it_cannot_use_the_gpu(
    machine, installed, is_removed
):
    write_nvidia_smi(machine.programs, "550.54")
    calls = machine.pip_calls(HAS_TORCH=f"2.13.0+{installed}")
    assert calls == ["uninstall --quiet --yes torch"] * is_removed + [from_index("cu126"), PROJECT]


@pytest.mark.parametrize(
    "version", [(3, 10, 12, "final", 0), (3, 11, 0, "candidate", 1), (3, 14, 0, "final", 0)]
)
def test_an_unusable_python_is_refused_before_anything_is_installed(machine, version):
    machine.add_python("python3", version)
    advice = machine.refusal()
    assert "uv python install" in advice and "apt install" not in advice

    machine.add_python("python3.13", (3, 13, 2, "final", 0))
    assert "PYTHON=python3 is not a final release" in machine.refusal("PYTHON=python3")
    assert machine.pip_calls() == [PLAIN, PROJECT]


def test_an_environment_with_an_old_python_is_replaced_but_no_other_folder(machine):
    machine.add_python(machine.venv / "bin/python", (3, 11, 0, "candidate", 1))
    (machine.venv / "old-package").touch()
    assert "VENV=FOLDER" in machine.make("setup").stderr
    assert (machine.venv / "old-package").exists()

    (machine.venv / "pyvenv.cfg").touch()
    assert machine.pip_calls() == [PLAIN, PROJECT]
    assert not (machine.venv / "old-package").exists()


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("reproduce-table1 hours=8", "reproduce scale=full 'hours=8'"),
        ("ablations hours=0.5", "reproduce scale=full 'hours=0.5' table=ablations"),
        ("fetch PAPER=lsp table=all", "fetch reproduce scale=full paper=lsp 'table=all'"),
    ],
)
def test_make_passes_on_the_hours_and_what_to_fetch(machine, arguments, command):
    done = machine.make("-n", "-o", "setup", *arguments.split())
    assert done.stdout.strip() == f"{machine.venv}/bin/dllm-bench {command}"
