"""Restricts the process that runs a model's program: resource limits, Landlock and seccomp.

The harness executes this file's text inside the sandbox, so it uses the standard library only.
"""

import ctypes
import errno
import os
import platform
import resource
import signal
import struct
import sys
from contextlib import suppress
from typing import Any

# A rule is a BPF instruction: (operation, rules skipped if true, rules skipped if false, operand).
Rule = tuple[int, int, int, int]
# A condition is (an argument's index, a mask, the values that the masked argument may have).
Condition = tuple[int, int, tuple[int, ...]]

LOAD = 0x20
AND = 0x54
IF_EQUAL = 0x15
IF_AT_LEAST = 0x35
RETURN = 0x06
ALLOW: Rule = (RETURN, 0, 0, 0x7FFF0000)
REFUSE: Rule = (RETURN, 0, 0, 0x50000 | errno.EPERM)
NO_SUCH_CALL: Rule = (RETURN, 0, 0, 0x50000 | errno.ENOSYS)
ALL_BITS = 0xFFFFFFFF
CLONE_THREAD = 0x10000
X32_CALLS = 0x40000000
FIRST_RECENT_CALL = 424
PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Each entry is name:number on x86_64:number on aarch64, which lacks some of the older calls.
HARMLESS_CALLS = """
read:0:63 write:1:64 close:3:57 lseek:8:62 pread64:17:67 pwrite64:18:68 readv:19:65 writev:20:66
sendfile:40:71 dup:32:23 dup2:33: dup3:292:24 pipe:22: pipe2:293:59 flock:73:32 fsync:74:82
fdatasync:75:83 ftruncate:77:46 stat:4: fstat:5:80 lstat:6: newfstatat:262:79 statx:332:291
statfs:137:43 fstatfs:138:44 access:21: faccessat:269:48 readlink:89: readlinkat:267:78
getdents64:217:61 getcwd:79:17 chdir:80:49 fchdir:81:50 umask:95:166 mkdir:83: mkdirat:258:34
rmdir:84: unlink:87: unlinkat:263:35 rename:82: renameat:264:38 renameat2:316:276
mmap:9:222 mprotect:10:226 munmap:11:215 brk:12:214 mremap:25:216 msync:26:227 madvise:28:233
rt_sigaction:13:134 rt_sigprocmask:14:135 rt_sigreturn:15:139 rt_sigpending:127:136
rt_sigtimedwait:128:137 rt_sigsuspend:130:133 sigaltstack:131:132 restart_syscall:219:128
poll:7: ppoll:271:73 select:23: pselect6:270:72 epoll_create1:291:20 epoll_ctl:233:21
epoll_wait:232: epoll_pwait:281:22 eventfd2:290:19 sendto:44:206 recvfrom:45:207
shutdown:48:210 getsockname:51:204 getpeername:52:205 getsockopt:55:209
futex:202:98 set_robust_list:273:99 rseq:334:293 sched_yield:24:124 sched_getaffinity:204:123
getcpu:309:168 exit:60:93 exit_group:231:94 pause:34: nanosleep:35:101 clock_nanosleep:230:115
alarm:37: getitimer:36:102 setitimer:38:103 time:201: times:100:153 gettimeofday:96:169
clock_gettime:228:113 clock_getres:229:114 getpid:39:172 gettid:186:178 getppid:110:173
getuid:102:174 geteuid:107:175 getgid:104:176 getegid:108:177 getrlimit:97:163 getrusage:98:165
uname:63:160 sysinfo:99:179 getrandom:318:278
"""
OTHER_CALLS = """
clone:56:220 clone3:435:435 fork:57: vfork:58: open:2: openat:257:56 kill:62:129 tgkill:234:131
prlimit64:302:261 fcntl:72:25 ioctl:16:29 socketpair:53:199 capset:126:91
io_uring_setup:425:425
"""
# Duplicating, flags and locks. F_SETOWN is left out, since it can signal another process.
FCNTL_COMMANDS = (0, 1, 2, 3, 4, 5, 6, 7, 1030)
# TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
IOCTL_REQUESTS = (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
ONLY_THREADS: list[Condition] = [(0, CLONE_THREAD, (CLONE_THREAD,))]

# Landlock's calls have the same numbers on every machine.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
REMOVE_DIR = 1 << 4
REMOVE_FILE = 1 << 5
MAKE_DIR = 1 << 7
MAKE_FILE = 1 << 8
MOVE_BETWEEN_DIRS = 1 << 13
FIRST_ABI_RIGHTS = (1 << 13) - 1
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
MAX_OPEN_FILES = 64  # a deleted file that is still open takes disk space that nobody can see


def call(function: str, *arguments: int | bytes) -> int:
    """Call the C library, and raise OSError if the call fails."""
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    library = ctypes.CDLL(None, use_errno=True)
    result = getattr(library, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call_numbers(table: str) -> dict[str, int]:
    """This machine's numbers for the system calls in `table`."""
    if sys.platform != "linux" or platform.machine() not in AUDIT_ARCHITECTURES:
        raise OSError("it needs Linux on x86_64 or aarch64")
    column = 1 if platform.machine() == "x86_64" else 2
    entries = (entry.split(":") for entry in table.split())
    return {entry[0]: int(entry[column]) for entry in entries if entry[column]}


def allow_if(number: int, conditions: list[Condition]) -> list[Rule]:
    """Rules that allow one system call if all conditions hold, and otherwise refuse it."""
    rules: list[Rule] = []
    for argument, mask, values in conditions:
        rules += [(LOAD, 0, 0, 16 + 8 * argument), (AND, 0, 0, mask)]
        rules += [(IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
        rules += [REFUSE]
    return [(IF_EQUAL, 0, len(rules) + 1, number), *rules, ALLOW]


def install_filter(rules: list[Rule]) -> None:
    """`rules` begin with the system call's number loaded. Calls of another ABI are refused."""
    start = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, AUDIT_ARCHITECTURES[platform.machine()]), REFUSE]
    rules = [*start, (LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, X32_CALLS), REFUSE, *rules]
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(packed))
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0)


def forbid_processes() -> None:
    """Refuse child processes and io_uring, but not threads. RLIMIT_NPROC would not bind root."""
    numbers = call_numbers(OTHER_CALLS)
    # Told that clone3 does not exist, the C library uses clone, whose flags can be read.
    rules = [(IF_EQUAL, 0, 1, numbers["clone3"]), NO_SUCH_CALL]
    for name in numbers.keys() & {"fork", "vfork", "io_uring_setup"}:
        rules += [(IF_EQUAL, 0, 1, numbers[name]), REFUSE]
    install_filter([*rules, *allow_if(numbers["clone"], ONLY_THREADS), ALLOW])


def allow_only_harmless_calls() -> None:
    """Refuse all that Landlock leaves open. A list of allowed calls also covers future ones."""
    # Before ABI 3, Landlock lets a file be truncated by opening it without write access.
    writes = (os.O_WRONLY, os.O_RDWR)
    modes = (os.O_RDONLY, *writes, *(mode | os.O_TRUNC for mode in writes))
    conditions: dict[str, list[Condition]] = {
        "clone": ONLY_THREADS,
        "open": [(1, os.O_ACCMODE | os.O_TRUNC, modes)],
        "openat": [(2, os.O_ACCMODE | os.O_TRUNC, modes)],
        "kill": [(0, ALL_BITS, (os.getpid(),))],
        "tgkill": [(0, ALL_BITS, (os.getpid(),))],
        "prlimit64": [(0, ALL_BITS, (0,))],
        "fcntl": [(1, ALL_BITS, FCNTL_COMMANDS)],
        "ioctl": [(1, ALL_BITS, IOCTL_REQUESTS)],
        # asyncio needs an AF_UNIX stream pair. A datagram pair could send to any address.
        "socketpair": [(0, ALL_BITS, (1,)), (1, 0xF, (1,))],
    }
    rules: list[Rule] = []
    for number in call_numbers(HARMLESS_CALLS).values():
        rules += allow_if(number, [])
    for name, number in call_numbers(OTHER_CALLS).items():
        if name in conditions:
            rules += allow_if(number, conditions[name])
    # Told that a recent call does not exist, the C library falls back on an older one.
    install_filter([*rules, (IF_AT_LEAST, 0, 1, FIRST_RECENT_CALL), NO_SUCH_CALL, REFUSE])


def restrict_files(readable: list[str]) -> None:
    """Use Landlock to allow reading under `readable`, and writing in the current folder only."""
    abi = call("syscall", CREATE_RULESET, 0, 0, 1)
    handled = FIRST_ABI_RIGHTS | (MOVE_BETWEEN_DIRS if abi >= 2 else 0)
    ruleset = call("syscall", CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    reading = READ_FILE | READ_DIR
    writing = WRITE_FILE | MAKE_FILE | MAKE_DIR | REMOVE_FILE | REMOVE_DIR | MOVE_BETWEEN_DIRS
    granted = dict.fromkeys(readable, reading) | dict.fromkeys(DEVICES, READ_FILE | WRITE_FILE)
    for path, rights in (granted | {".": reading | writing}).items():
        if os.access(path, os.F_OK):
            descriptor = os.open(path, os.O_PATH)
            is_folder = os.access(f"{path}/.", os.F_OK)
            rights &= handled if is_folder else READ_FILE | WRITE_FILE
            call("syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def set_limit(limit: int, value: int, grace: int = 0) -> None:
    with suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(limit, (value, value + grace))


def enter_landlock(readable: list[str]) -> None:
    capset = call_numbers(OTHER_CALLS)["capset"]
    restrict_files(readable)
    set_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    # Drop every capability, or root could raise its own limits.
    call("syscall", capset, struct.pack("Ii", 0x20080522, 0), bytes(24))
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    allow_only_harmless_calls()


def confine(job: dict[str, Any]) -> None:
    if job["sandbox"] == "landlock":
        try:
            enter_landlock(job["readable"])
        except OSError as error:
            sys.exit(error.strerror or str(error))
    else:
        try:
            forbid_processes()
        except OSError:
            set_limit(resource.RLIMIT_NPROC, 0)
    # The grace lets SIGXCPU end the program, so that a SIGKILL is known to come from elsewhere.
    set_limit(resource.RLIMIT_CPU, job["cpu_seconds"], grace=1)
    set_limit(resource.RLIMIT_AS, job["memory_bytes"])
    set_limit(resource.RLIMIT_FSIZE, job["output_bytes"])
    set_limit(resource.RLIMIT_CORE, 0)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    signal.alarm(job["wall_seconds"])  # holds even if the grader itself is killed
