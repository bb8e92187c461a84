#!/bin/sh
# Makes the virtual environment and installs into it. `make setup` runs this, and sets VENV, TORCH,
# and optionally PYTHON, TORCH_BUILD and WITHOUT_COMPILING. It is a shell script because a usable
# Python may be missing.
set -eu

fail() {
  echo "error: $*" >&2
  exit 1
}

# torch crashes on 3.11.0rc1, and Hydra 1.3 on 3.14. pyproject.toml has the same range.
supported="a final release of Python 3.11, 3.12 or 3.13"
is_supported() {
  "$1" -c 'import sys; v = sys.version_info
sys.exit(not ((3, 11) <= v[:2] <= (3, 13) and v[3] == "final"))' 2>/dev/null
}

get_python="With uv, run 'uv python install 3.12' and then 'make setup PYTHON=\$(uv python find 3.12)'.
With conda, run 'conda create -n py312 python=3.12', activate it, and run 'make setup'.
Neither needs root. Do not use Ubuntu 22.04's own python3.11 package, which is 3.11.0rc1."

find_python() {
  if [ -n "${PYTHON:-}" ]; then
    is_supported "$PYTHON" || fail "PYTHON=$PYTHON is not $supported.
$get_python"
    echo "$PYTHON"
    return
  fi
  for name in python3 python3.12 python3.11 python3.13 python; do
    if is_supported "$name"; then
      echo "$name"
      return
    fi
  done
  fail "dllm-bench needs $supported, and none was found.
$get_python"
}

# On a GPU, torch.compile has Triton build a small C extension.
check_compiling() {
  otherwise="Without it, nothing is compiled for the GPU, and the timings are not the usual ones.
To install all the same, run 'make setup WITHOUT_COMPILING=1'."
  header=$("$base" -c 'import sysconfig; print(sysconfig.get_config_var("INCLUDEPY"))')/Python.h
  [ -f "$header" ] || fail "Triton needs $header, which is missing.
On Debian and Ubuntu, install this Python's -dev package, such as python3-dev. uv's and conda's have it.
$otherwise"
  [ -n "${CC:-}" ] || command -v gcc >/dev/null || command -v clang >/dev/null ||
    fail "Triton needs a C compiler. Install gcc, or name one in CC.
$otherwise"
}

# Every check comes first, so that a refusal changes nothing.
python=$VENV/bin/python
if is_supported "$python" && "$python" -m pip --version >/dev/null 2>&1; then
  base=$python
else
  base=$(find_python)
fi
build=${TORCH_BUILD:-}
if [ -z "$build" ]; then
  case $TORCH in
    *+cu*) build=given ;; # a named build, a wheel or a URL is installed as it is given
    *+* | */*) ;;
    *) build=$("$base" -I dllm_bench/models/devices/torch_build.py) ;;
  esac
fi
case $build in
  cu* | pypi | given) [ -n "${WITHOUT_COMPILING:-}" ] || check_compiling ;;
esac

if [ "$base" != "$python" ]; then
  set -- "$VENV"
  # Only a folder that is a virtual environment is ever emptied.
  if [ -f "$VENV/pyvenv.cfg" ] && ! is_supported "$python"; then
    echo "Replacing $VENV, whose Python is missing or is not $supported."
    set -- --clear "$VENV"
  elif [ -e "$python" ] && ! is_supported "$python"; then
    fail "$python is not $supported. Choose another folder with 'make setup VENV=FOLDER'."
  fi
  "$base" -m venv "$@" ||
    fail "$base could not make $VENV. On Debian and Ubuntu, install its -venv package, such as python3-venv."
fi

# Debian 12's pip cannot install from PyTorch's indexes.
"$python" -m pip install --quiet --upgrade --constraint constraints.txt pip

# pip would keep another build of the same release.
if [ -n "$build" ] && installed=$("$python" -c 'import torch; print(torch.__version__)' 2>/dev/null); then
  if [ -n "${TORCH_BUILD:-}" ]; then
    [ "${installed#*+}" = "$build" ] || "$python" -m pip uninstall --quiet --yes torch
  elif ! "$python" -W ignore -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    "$python" -m pip uninstall --quiet --yes torch
  fi
fi
# PyTorch's indexes lack the pinned versions of torch's dependencies, so the last step pins those.
case $build in
  "" | pypi | given) "$python" -m pip install --quiet "$TORCH" ;;
  *)
    index=https://download.pytorch.org/whl/$build
    echo "Installing the $build build of $TORCH."
    "$python" -m pip install --quiet "$TORCH" --index-url "$index" ||
      fail "pip could not install $TORCH from $index.
Not every release has every build. Try 'make setup TORCH=torch==2.11.0 TORCH_BUILD=cu128'."
    ;;
esac
# setuptools gives every editable install a warning that looks like a fault.
PYTHONWARNINGS="ignore:Editable installation" "$python" -m pip install --quiet \
  --constraint constraints.txt --build-constraint constraints.txt --editable '.[dev]'
