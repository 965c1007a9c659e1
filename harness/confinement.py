"""Giving up the right to write, for a process that is about to run edited code. The kernel enforces it.

Landlock closes every path but one folder. It leaves open a file's mode, owner, times and attributes, and sockets, so a
seccomp filter lets through only the system calls listed here. Both hold for root, and for all later threads and
children. Neither covers what is open or mapped already, so that is let go first.

A whole engine needs sockets and shared memory. It gets a network and a `/dev/shm` of its own, which lead nowhere.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import stat
import struct
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .errors import SeamproofError

# From <linux/landlock.h>. These calls have the same numbers on every processor that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _SCOPE_SIGNAL = 1, 1, 2
# Each right from WRITE_FILE to TRUNCATE that is not one to read, and the two of them that make a device.
_WRITE_FILE, _CHANGES, _MAKE_DEVICES = 0x2, 0x7FF2, 0x840
_WITH_TRUNCATE, _WITH_SCOPES = 3, 6
# From <seccomp.h>, <sys/mman.h> and <linux/prctl.h>.
_ALLOW, _ERRNO, _NOT_EQUAL, _MASKED_EQUAL, _MAP_FIXED, _NO_NEW_PRIVILEGES = 0x7FFF0000, 0x50000, 1, 7, 0x10, 38
# From <linux/sched.h>, <linux/sockios.h> and <linux/if.h>: new users, mounts and network, and an interface that is up.
_NAMESPACES, _SET_FLAGS, _UP = 0x10000000 | 0x20000 | 0x40000000, 0x8914, 1

SHARED_MEMORY = Path("/dev/shm")

_UNDER_LANDLOCK = """open openat creat truncate mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link
    linkat symlink symlinkat mknod mknodat"""
_ON_OWN_DESCRIPTORS = """read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close
    close_range dup dup2 dup3 fcntl flock fsync fdatasync ftruncate fallocate fadvise64 sendfile copy_file_range pipe
    pipe2 sendto sendmsg recvfrom recvmsg shutdown getsockname getsockopt poll ppoll select pselect6
    epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 memfd_create"""
_LOOKING = """stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents64 getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr getcwd uname sysinfo getrandom getpid
    getppid gettid getpgrp getuid geteuid getgid getegid getrusage getrlimit times getcpu clock_gettime clock_getres
    gettimeofday sched_getaffinity sched_getparam sched_getscheduler get_mempolicy"""
_ON_ITSELF = """brk mmap munmap mremap mprotect madvise msync mbind membarrier futex rseq set_robust_list
    set_tid_address arch_prctl prctl prlimit64 chdir fchdir umask clone clone3 fork vfork execve setsid wait4 waitid
    exit exit_group kill tgkill rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer
    nanosleep clock_nanosleep sched_yield sched_setaffinity seccomp landlock_create_ruleset landlock_add_rule
    landlock_restrict_self"""
_ON_OWN_NETWORK = "bind listen accept accept4 connect setsockopt getpeername"
# Copying a file in the open folder makes these calls, and ZeroMQ the last. They report success, and do nothing.
_IGNORED = "chmod fchmod fchmodat sched_setscheduler"


def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL, int]:
    """The C library, libseccomp and the version of Landlock."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (version := libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)) >= _WITH_TRUNCATE:
        with suppress(OSError):
            return libc, ctypes.CDLL("libseccomp.so.2"), version
    raise SeamproofError(
        "edited code runs only where the kernel can refuse its writes; use Linux 6.2 or later with Landlock turned on, "
        "and install libseccomp"
    )


def require_confinement() -> None:
    _libraries()


def _checked(result: int) -> int:
    if result < 0:
        raise SeamproofError(f"the kernel would not confine edited code: {os.strerror(ctypes.get_errno())}")
    return result


def _detach_descriptors(keep: Collection[int]) -> None:
    """A file stays readable, at a position of its own. Whatever else leads out of the process leads nowhere."""
    for number in set(map(int, os.listdir("/proc/self/fd"))) - set(keep):
        link = f"/proc/self/fd/{number}"
        if not os.path.lexists(link) or os.readlink(link) in ("anon_inode:[eventpoll]", "anon_inode:[eventfd]"):
            continue
        readable = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_PATH) == 0
        if readable and stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            os.lseek(other := os.open(link, os.O_RDONLY), os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
        else:
            other = os.open(os.devnull, os.O_RDWR)
        os.dup2(other, number)
        os.close(other)


def _detach_maps(libc: ctypes.CDLL) -> None:
    """Each shared map that can be written becomes a private copy, at the same address."""
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    for span, rights, *_ in map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines()):
        if rights[1::2] == b"ws":
            start, stop = (int(each, 16) for each in span.split(b"-"))
            content = bytes((ctypes.c_char * (stop - start)).from_address(start))
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            _checked(libc.mmap(start, len(content), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0))
            ctypes.memmove(start, content, len(content))


def _move_apart(libc: ctypes.CDLL) -> None:
    """Mounts made under a new user namespace never reach the one that it came from."""
    maps = {"setgroups": "deny", "uid_map": f"{os.geteuid()} " * 2 + "1", "gid_map": f"{os.getegid()} " * 2 + "1"}
    try:
        _checked(libc.unshare(_NAMESPACES))
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        _checked(libc.mount(b"tmpfs", bytes(SHARED_MEMORY), b"tmpfs", ctypes.c_ulong(0), None))
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    except (SeamproofError, OSError):
        raise SeamproofError(
            "an edited engine runs only in namespaces of its own; allow user namespaces, or choose function checks"
        ) from None


def _close_paths(libc: ctypes.CDLL, version: int, folders: Collection[str | Path]) -> None:
    handled = struct.pack("=QQQ", _CHANGES, 0, _SCOPE_SIGNAL if version >= _WITH_SCOPES else 0)
    rules = _checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for path, rights in (*((each, _CHANGES & ~_MAKE_DEVICES) for each in folders), (os.devnull, _WRITE_FILE)):
        place = os.open(path, os.O_PATH)
        _checked(libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0))
        os.close(place)
    _checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(libc.syscall(_RESTRICT_SELF, rules, 0))
    os.close(rules)


def _close_calls(seccomp: ctypes.CDLL, *, own_network: bool) -> None:
    """Any other call looks unknown to the kernel, which libraries are written to expect."""
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ERRNO | errno.ENOSYS))

    def add(action: int, name: str, *condition: bytes) -> None:
        """A rule that cannot be added, as for a call that this processor lacks, leaves the call refused."""
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        seccomp.seccomp_rule_add_array(rules, action, number, len(condition), b"".join(condition))

    for name in f"{_UNDER_LANDLOCK} {_ON_OWN_DESCRIPTORS} {_LOOKING} {_ON_ITSELF}".split():
        add(_ALLOW, name)
    if own_network:
        for name in _ON_OWN_NETWORK.split():
            add(_ALLOW, name)
        for family in (socket.AF_INET, socket.AF_NETLINK):
            add(_ALLOW, "socket", struct.pack("=IIQQ", 0, _MASKED_EQUAL, 0xFFFFFFFF, family))
    # A Unix socket is found by its path, from any network. Only a pair of streams cannot be pointed at one.
    add(_ALLOW, "socketpair", struct.pack("=IIQQ", 1, _MASKED_EQUAL, 0xF, socket.SOCK_STREAM))
    for name in _IGNORED.split():
        add(_ERRNO, name)
    # So does setting given times. With none it fails, since `touch` would take success for a file that is there.
    add(_ERRNO, "utimensat", struct.pack("=IIQQ", 2, _NOT_EQUAL, 0, 0))
    # Requests of the type 'T' are about a descriptor or a terminal. Others change a file that is only open to read.
    add(_ALLOW, "ioctl", struct.pack("=IIQQ", 1, _MASKED_EQUAL, 0xFF00, ord("T") << 8))
    _checked(seccomp.seccomp_load(rules))


def confine(folder: str, *, keep: Collection[int], for_an_engine: bool = False) -> None:
    """From now on, the process can write only in `folder`, where its temporary files go, and to the descriptors `keep`.

    If this raises, no edited code may run.
    """
    libc, seccomp, version = _libraries()
    if len(os.listdir("/proc/self/task")) > 1:
        raise SeamproofError("a process cannot be confined once it has a second thread")
    _detach_descriptors(keep)
    _detach_maps(libc)
    if for_an_engine:
        _move_apart(libc)
    _close_paths(libc, version, [folder, *[SHARED_MEMORY] * for_an_engine])
    _close_calls(seccomp, own_network=for_an_engine)
    os.environ["TMPDIR"] = tempfile.tempdir = os.path.abspath(folder)
