"""A simulated H100, for a machine without a GPU.

Its tensors say that they are on cuda:0 and hold real values. Mixing them with host tensors raises,
and waits for the device are counted. Graphs are recorded and replayed on the same storage, so the
product's own CUDA code runs. It models no kernels, rounding, gradients or time, and it compiles
nothing.

It cannot be switched off again, so it needs a process of its own:

    pytest --simulated-gpu -m cuda                    the CUDA tests
    python tests/simulated_gpu run decoder=lsp ...    a command of dllm-bench
    python tests/simulated_gpu script.py ...          a script
"""

import os
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, str(Path(__file__).parent)]


def on_simulated_gpu(*arguments, **environment):
    """Runs `dllm-bench ARGUMENTS`, or a script, in another process, and captures its output."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
