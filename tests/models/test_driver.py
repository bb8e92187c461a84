import warnings

import pytest
import torch
from nvidia import write_nvidia_smi

from dllm_bench.errors import BenchError
from dllm_bench.models.devices.driver import check_gpus

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(driver, cuda="13.0", count=2, available=False, capability=(9, 0), built=CUDA_13):
        write_nvidia_smi(tmp_path, driver, "{}.{}".format(*capability))
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "__version__", "2.13.0+any")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")

    return pretend


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"driver": "550.54.15"}, r"driver 580 or later, and the driver is 550.*2\.13\.0\+cu126"),
        ({"driver": "570.86", "capability": (10, 0)}, "whl/cu129"),
        ({"driver": "470.57.02"}, "Update the NVIDIA driver to 580"),
        ({"driver": None}, "driver that is too old.*make setup"),
        ({"driver": "580.65", "cuda": None, "count": 0}, "built without CUDA.*whl/cu130"),
        ({"driver": "580.65", "available": True, "capability": (7, 0)}, "no kernels.*whl/cu126"),
        (
            {"driver": "580.65", "available": True, "capability": (12, 0), "built": CUDA_12_6},
            r"no kernels for GPU 0, Card \(compute capability 12\.0\).*whl/cu130",
        ),
    ],
)
def test_an_unusable_gpu_is_an_error_that_names_the_cure(machine, monkeypatch, facts, message):
    machine(**facts)
    with pytest.raises(BenchError, match=f"{message}.*CUDA_VISIBLE_DEVICES"):
        check_gpus()
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert check_gpus() is None


def test_the_cure_serves_every_gpu_of_a_mixed_machine(machine, tmp_path):
    machine("570.86", cuda="12.1", available=True, capability=(9, 0), built=["sm_80"])
    write_nvidia_smi(tmp_path, "570.86", "9.0", other="10.0")
    with pytest.raises(BenchError, match=r"no kernels for GPU 0.*TORCH_BUILD=cu129"):
        check_gpus()


def test_the_reason_that_torch_gives_is_quoted(machine, monkeypatch):
    def is_available():
        warnings.warn("Error 802: system not yet initialized (Triggered at a.cpp)", stacklevel=1)
        return False

    machine("580.65")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(BenchError, match=r"\(Error 802: system not yet initialized\), although"):
        check_gpus()


@pytest.mark.parametrize(
    "facts",
    [
        {"driver": None, "count": 0},
        {"driver": None, "count": 0, "cuda": None},
        {"driver": "580.65", "count": 0},  # a job that was given none of its node's GPUs
        {"driver": "580.65", "available": True, "capability": (8, 9)},
        {"driver": "580.65", "available": True, "capability": (13, 0)},  # compiled from PTX
        {"driver": "580.65", "available": True, "built": ["sm_90a"]},
        {"driver": None, "available": True, "cuda": None, "built": ["gfx942"]},
    ],
)
def test_a_usable_gpu_or_none_at_all_passes(machine, facts):
    machine(**facts)
    assert check_gpus() is None


def test_a_machine_without_nvidia_smi_passes(machine, tmp_path):
    machine(None, count=0, cuda=None)
    (tmp_path / "nvidia-smi").unlink()
    assert check_gpus() is None
