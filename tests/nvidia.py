"""A stand-in for nvidia-smi."""


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def write_nvidia_smi(folder, driver, capability="9.0", other=None):
    """Two GPUs; `other` is the second's capability.

    With no driver, it fails as the real program does on a login node.
    """
    script = f"""case "$1" in
      --query-gpu=driver_version) echo {driver}; echo {driver};;
      --query-gpu=compute_cap) echo {capability}; echo {other or capability};;
      *) exit 2;;
    esac"""
    failure = "echo NVIDIA-SMI has failed because it could not reach the NVIDIA driver.; exit 9"
    write_program(folder / "nvidia-smi", script if driver else failure)
