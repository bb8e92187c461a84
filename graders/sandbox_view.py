"""What a sandboxed program sees: its files, its environment, and bubblewrap's command for them."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

FOLDER_BYTES = 64 << 20
SYSTEM_PATHS = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")


def library_folders() -> list[str]:
    """The folders of LD_LIBRARY_PATH, except any that would expose the whole home folder."""
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (Path.home can raise)
    usable = (folder for folder in folders if folder.is_absolute() and os.access(folder, os.X_OK))
    return [str(folder) for folder in usable if not home.is_relative_to(folder.resolve())]


def readable_paths() -> list[str]:
    python = [sys.base_prefix, sys.prefix, str(Path(sys.executable).resolve().parent)]
    paths = [*SYSTEM_PATHS, os.path.realpath(sys.base_prefix), *python, *library_folders()]
    return list(dict.fromkeys(paths))


def environment(folder: str) -> dict[str, str]:
    values = {"HOME": folder, "TMPDIR": folder, "PATH": os.defpath, "LANG": "C.UTF-8", "TZ": "UTC"}
    values |= {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    libraries = library_folders()
    if libraries:
        values["LD_LIBRARY_PATH"] = ":".join(libraries)
    return values


def links_to_interpreter() -> list[Path]:
    """Each path on the way from `sys.executable` to the real file, in order."""
    links = [Path(sys.executable)]
    while links[-1].is_symlink():
        links.append(Path(os.path.normpath(links[-1].parent / links[-1].readlink())))
    return links


def bubblewrap(folder: str) -> list[str]:
    """No network, no home folder, and nothing writable but a small, empty `folder`."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--dev", "/dev", "--remount-ro", "/dev"]
    readable = readable_paths()
    for path in readable:
        command += ["--ro-bind-try", path, path]
    for link in links_to_interpreter():
        if not any(map(link.is_relative_to, readable)):
            command += ["--symlink", str(link.resolve()), str(link)]
    if "--size" in bubblewrap_help():  # it came with bubblewrap 0.7
        command += ["--size", str(FOLDER_BYTES)]
    return [*command, "--tmpfs", folder, "--chdir", folder, "--remount-ro", "/"]


@cache
def bubblewrap_help() -> str:
    return subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout
