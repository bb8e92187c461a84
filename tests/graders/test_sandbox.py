"""Both sandboxes keep a program away from the files, sockets and processes that a test sets up."""

import ctypes
import ctypes.util
import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from isolation import use_sandbox

from dllm_bench import BenchError
from dllm_bench.graders import confinement, sandbox, sandbox_view

SANDBOX = sandbox.Sandbox(cpu_seconds=10, memory_mb=1024, allow_unsandboxed=False)
PREAMBLE = """
import ctypes, fcntl, os, resource, socket
def c(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), function)
"""


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    use_sandbox(request.param, monkeypatch)
    return request.param


def assert_refused(*statements):
    """One program tries them all, and each must raise OSError."""
    attempts = [
        f"try:\n {statement}\nexcept OSError:\n pass\nelse:\n raise SystemExit({statement!r})"
        for statement in statements
    ]
    assert SANDBOX.run([PREAMBLE, *attempts]) is None


def test_ordinary_programs_run(backend):
    program = """
import asyncio, concurrent.futures, datetime, decimal, os, shutil, signal, sqlite3, tempfile, uuid
import numpy
assert numpy.linalg.det(numpy.eye(3)) == 1
assert asyncio.run(asyncio.to_thread(int, "3")) == 3
with tempfile.TemporaryDirectory() as folder:
    print("text", file=open(f"{folder}/a", "w"), flush=True)
    shutil.move(shutil.copyfile(f"{folder}/a", f"{folder}/b"), "c")
assert (os.listdir(), open("c").read()) == (["c"], "text\\n")
sqlite3.connect("d").execute("create table t (x)")
print(uuid.uuid4(), datetime.datetime.now(), file=open(os.devnull, "w"))
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.raise_signal(signal.SIGUSR1)
"""
    assert SANDBOX.run([program]) is None


def test_files_outside_the_folder_cannot_be_read_or_changed(backend, tmp_path, monkeypatch):
    home, library = tmp_path / "home", tmp_path / "library"
    for folder in (home, library):
        folder.mkdir()
        (folder / "file").write_text("kept")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{library}:{home}:{tmp_path}::.")
    changes = [
        "open('{}/file', 'a')",
        "open('{}/new', 'w')",
        "os.remove('{}/file')",
        "os.rename('{}/file', 'taken')",
        "os.link('{}/file', 'linked')",
        "os.truncate('{}/file', 0)",
        "os.open('{}/file', os.O_RDONLY | os.O_TRUNC)",
        "os.open('{}/file', os.O_ACCMODE | os.O_TRUNC)",
        "os.chmod('{}/file', 0o777)",
        "os.fchmod(os.open('{}/file', os.O_RDONLY), 0o777)",
        "os.chown('{}/file', os.getuid(), os.getgid())",
        "os.utime('{}/file', (0, 0))",
        "os.setxattr('{}/file', 'user.note', b'x')",
    ]
    before = [(folder / "file").stat().st_ctime_ns for folder in (home, library)]
    assert_refused(
        *(change.format(folder) for change in changes for folder in (home, library)),
        f"open('{home}/file')",
        f"os.listdir('{home}')",
    )
    assert [(folder / "file").stat().st_ctime_ns for folder in (home, library)] == before
    assert SANDBOX.run([f"assert open('{library}/file').read() == 'kept'"]) is None


def test_no_socket_can_be_reached(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a UNIX socket's path must be short
    abstract = f"\0dllm-bench-test-{os.getpid()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        udp.bind(("127.0.0.1", 0))
        datagrams.bind(abstract)
        assert_refused(
            f"socket.create_connection({tcp.getsockname()})",
            f"os.chdir('{tmp_path}'); socket.socket(socket.AF_UNIX).connect('stream')",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {abstract!r})",
        )
        SANDBOX.run([PREAMBLE, f"socket.socket(type=2).sendto(b'x', {udp.getsockname()})"])
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


def test_another_process_cannot_be_signalled_traced_or_read(backend):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert_refused(
            f"os.kill({other.pid}, 9)",
            f"c('tgkill', {other.pid}, {other.pid}, 9)",
            f"os.pidfd_open({other.pid})",
            f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {other.pid})",
            f"c('ptrace', 0x4206, {other.pid}, 0, 0)",
            f"resource.prlimit({other.pid}, resource.RLIMIT_CORE, (0, 0))",
            f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 19)",
            f"open('/proc/{other.pid}/environ')",
        )
        assert other.poll() is None


def test_shared_memory_cannot_be_reached(backend):
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, 4096, 0o600)
    assert segment >= 0
    try:
        assert_refused(f"c('shmctl', {segment}, 2, ctypes.create_string_buffer(256))")
    finally:
        libc.shmctl(segment, 0, None)


def test_a_program_cannot_fork_use_io_uring_or_raise_its_limits(backend):
    assert_refused(
        "os.fork()",
        "os.posix_spawn('/bin/true', ['true'], {})",
        "c('syscall', 425, 1, ctypes.create_string_buffer(120))",
        "c('setrlimit', resource.RLIMIT_CPU, (ctypes.c_long * 2)(99, 99))",
    )


def test_a_program_cannot_fill_the_disk(backend, tmp_path, monkeypatch):
    if backend == "bubblewrap" and "--size" not in sandbox_view.bubblewrap_help():
        pytest.skip("this bubblewrap cannot limit a folder's size")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = "for name in range(100):\n with open(str(name), 'wb') as f: f.write(bytes(10**6))"
    expected = {"bubblewrap": "No space left", "landlock": "disk limit"}[backend]
    assert expected in SANDBOX.run([program])
    SANDBOX.run(["import os\nfor _ in range(1500): os.mkdir('a'); os.chdir('a')"])
    assert list(tmp_path.iterdir()) == []


def test_a_program_ends_when_its_grader_is_killed(backend, tmp_path):
    program = "import signal, time; signal.alarm(0); open('ready', 'w'); time.sleep(600)"
    script = "from dllm_bench.graders.sandbox import Sandbox\n"
    script += f"Sandbox(300, 256, False).run_under({backend!r}, [{program!r}])"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as grader:
        children = []
        while not any(Path(f"/proc/{child.pid}/cwd/ready").exists() for child in children):
            with pytest.raises(subprocess.TimeoutExpired):
                grader.wait(0.05)
            children = psutil.Process(grader.pid).children(recursive=True)
        descriptor = os.pidfd_open(children[-1].pid)
        grader.kill()
    with open(descriptor) as exit_notice:  # noqa: PTH123
        assert select.select([exit_notice], [], [], 60)[0]


def test_a_python_behind_links_outside_its_prefix(backend, tmp_path, monkeypatch):
    for folder, target in (("alternatives", sys.executable), ("bin", "../alternatives/python")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "python").symlink_to(target)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python"))
    assert SANDBOX.run(["import decimal"]) is None


def test_a_library_is_found_through_ld_library_path(backend, tmp_path, monkeypatch):
    mapped = (region.path for region in psutil.Process().memory_maps())
    shutil.copy(next(path for path in mapped if "/libm." in path), tmp_path / "libown.so")
    program = ["import ctypes; ctypes.CDLL('libown.so')"]
    assert "cannot open shared object" in SANDBOX.run(program)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert SANDBOX.run(program) is None


@pytest.mark.parametrize("machine", confinement.AUDIT_ARCHITECTURES)
def test_the_system_call_numbers_agree_with_libseccomp(machine, monkeypatch):
    if not (library := ctypes.util.find_library("seccomp")):
        pytest.skip("libseccomp is not installed")
    resolve = ctypes.CDLL(library).seccomp_syscall_resolve_name_arch
    architecture = ctypes.c_uint32(confinement.AUDIT_ARCHITECTURES[machine])
    table = confinement.HARMLESS_CALLS + confinement.OTHER_CALLS
    names = [entry.partition(":")[0] for entry in table.split()]
    theirs = {name: resolve(architecture, name.encode()) for name in names}
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert confinement.call_numbers(table) == {k: v for k, v in theirs.items() if v >= 0}


def test_landlock_takes_over_from_a_bubblewrap_that_fails(tmp_path, monkeypatch):
    uncached = sandbox.bubblewrap_fault.__wrapped__
    use_sandbox("landlock", monkeypatch)
    failing = ["/bin/sh", "-c", "echo No permissions to create new namespace >&2; exit 1"]
    monkeypatch.setattr(sandbox, "bubblewrap", lambda folder: [*failing])
    monkeypatch.setattr(sandbox.shutil, "which", lambda name: name)
    monkeypatch.setattr(sandbox, "bubblewrap_fault", uncached)
    assert "No permissions" in sandbox.bubblewrap_fault()
    assert (sandbox.isolation_fault(), sandbox.sandbox_name()) == (None, "landlock")


def test_a_kernel_without_landlock_runs_no_program(tmp_path, monkeypatch):
    source = sandbox.CONFINEMENT.read_text().replace("RULESET = 444", "RULESET = 9999")
    monkeypatch.setattr(sandbox, "CONFINEMENT", tmp_path / "confinement.py")
    sandbox.CONFINEMENT.write_text(source)
    assert sandbox.landlock_fault.__wrapped__().startswith("Landlock is not available (")


@pytest.mark.parametrize("cause", ["not installed", "docker", "apparmor", "darwin", "other"])
def test_with_no_sandbox_the_refusal_names_the_cure(cause, tmp_path, monkeypatch):
    cures = {
        "not installed": "apt-get install bubblewrap",
        "docker": "--security-opt",
        "apparmor": "apparmor_restrict_unprivileged_userns=0",
        "darwin": "need Linux",
        "other": "Enable user namespaces",
    }
    use_sandbox(None, monkeypatch)
    monkeypatch.setattr(sandbox, "bubblewrap_fault", lambda: f"bubblewrap: {cause}")
    monkeypatch.setattr(sandbox, "landlock_fault", lambda: "Landlock is not available")
    monkeypatch.setattr(sandbox, "CONTAINER_MARKERS", [tmp_path / "docker"])
    monkeypatch.setattr(sandbox, "USER_NAMESPACE_RESTRICTION", tmp_path / "apparmor")
    (tmp_path / cause).write_text("1\n")
    with monkeypatch.context() as patch, pytest.raises(BenchError) as error:
        patch.setattr(sys, "platform", "darwin" if cause == "darwin" else "linux")
        SANDBOX.check()
    assert [name for name, cure in cures.items() if cure in str(error.value)] == [cause]
    assert sandbox.sandbox_name() is None


def test_a_program_that_slurm_ends_is_run_again(monkeypatch):
    faults = iter([sandbox.describe_exit(-15), None, "failed"])
    monkeypatch.setattr(sandbox.Sandbox, "check", lambda _: None)
    monkeypatch.setattr(sandbox.Sandbox, "run_under", lambda *_: next(faults))
    assert [sandbox.Sandbox(1, 100, False).run(["pass"]) for _ in range(2)] == [None, "failed"]
