"""Starts a private Ray on this machine, or joins one, without calling any outside host."""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from threading import current_thread, main_thread
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from dllm_bench.errors import BenchError, ConfigError, first_line

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it treats SIGTERM as a crash, and dumps the stack
}
OBJECT_STORE_BYTES = 2 << 30  # room for the largest reply, a model's embedding table
CONNECT_SECONDS = 10
# A Unix socket's path holds 107 bytes, and Ray adds up to 68 to that of the temporary folder.
LONGEST_TEMP_PATH = 107 - 68
SHORT_TEMP_PATHS = ("/tmp", "/var/tmp", "/dev/shm")


def check_reachable(address: str) -> None:
    """Ray itself would retry for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host = parts.hostname
        port = parts.port
    except ValueError:
        host = port = None
    if not host or not port or "://" in address:
        raise ConfigError(f"Bad value ray.address={address!r}: use auto, or the head's HOST:PORT.")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise BenchError(f"No Ray answers at ray.address={address} ({error}).") from None


@contextmanager
def short_temp_folder() -> Iterator[str | None]:
    """A private folder for Ray's sockets and logs, or None if its usual one is short enough."""
    usual = os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", ""))
    if len(os.fsencode(usual)) <= LONGEST_TEMP_PATH:
        yield None
        return
    parent = next((path for path in SHORT_TEMP_PATHS if os.access(path, os.W_OK)), None)
    if parent is None:
        raise BenchError(
            f"The temporary folder {usual} has too long a path for Ray's sockets. Set RAY_TMPDIR "
            f"to a folder whose path has at most {LONGEST_TEMP_PATH} characters."
        )
    with TemporaryDirectory(prefix="dllm-ray-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield folder


def start(ray: Any, cpus: int, gpus: int, temp_folder: str | None = None) -> None:
    # With the dashboard and usage reports off, Ray still starts the dashboard's server, which
    # asks three clouds' metadata services where it runs. No option stops that.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=temp_folder,
        )


@contextmanager
def connected(address: str | None, cpus: int = 1, gpus: int = 0) -> Iterator[Any]:
    """Yields the `ray` module. A cluster started here is shut down; a joined one keeps running."""
    settings = dict(QUIET)
    if address:
        check_reachable(address)
    else:
        # On loopback and behind a token, since other users of the machine could run code in it.
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        if "ray" not in sys.modules and "RAY_AUTH_MODE" not in os.environ:
            settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    os.environ.update(settings)
    import ray

    if ray.is_initialized():
        yield ray  # the calling program started it, and will shut it down
        return
    with ExitStack() as cleanup:
        temp_folder = None if address else cleanup.enter_context(short_temp_folder())
        cleanup.callback(shut_down, ray)
        try:
            # Ray would replace this process's SIGTERM handler with one that skips our clean-up.
            with mock.patch("ray._private.utils.set_sigterm_handler"):
                if address:
                    ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
                else:
                    start(ray, cpus, gpus, temp_folder)
        except Exception as error:  # Ray raises whatever its parts raise
            what = f"join the Ray at {address}" if address else "start Ray"
            raise BenchError(f"Cannot {what} ({first_line(error)}).") from None
        yield ray


def shut_down(ray: Any) -> None:
    with ignoring_interrupts():
        ray.shutdown()


@contextmanager
def ignoring_interrupts() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    if current_thread() is not main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
