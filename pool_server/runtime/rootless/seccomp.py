"""The system calls that a container may not make, compiled by libseccomp for bubblewrap.

They are those that Docker denies and that need no capability, or only one in a user namespace.
"""

import ctypes
import errno
import os
import platform
import socket
from pathlib import Path

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime.rootless.host import INSTALL, PREFIX

# Keyrings have no namespace, and hold the user's Kerberos tickets.
_DENIED = "add_key keyctl request_key bpf perf_event_open userfaultfd syslog".split()
# Programs then use older calls. A filter cannot read the flags of clone3.
_MISSING = "clone3 io_uring_setup io_uring_enter io_uring_register".split()
_NEW_USER_NAMESPACE = 0x10000000
_ALLOW, _FAIL, _MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
_OLDER_ARCHITECTURES = {"x86_64": b"x86", "aarch64": b"arm"}
_LIBRARY = "libseccomp.so.2"


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def compiled(*, nested_containers: bool) -> bytes:
    """In a user namespace of its own, an agent could mount its cgroup and lift its limits."""
    library = _load()
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def check(result: int) -> None:
        if result < 0:
            raise OSError(-result, f"libseccomp: {os.strerror(-result)}")

    def deny(call: str, error: int, *first_argument: int) -> None:
        number = library.seccomp_syscall_resolve_name(call.encode())
        test = ctypes.byref(_Comparison(0, _MASKED_EQUAL, *first_argument))
        count = int(bool(first_argument))
        check(library.seccomp_rule_add_array(rules, _FAIL | error, number, count, test))

    if older := _OLDER_ARCHITECTURES.get(platform.machine()):
        check(library.seccomp_arch_add(rules, library.seccomp_arch_resolve_name(older)))
    for call in _DENIED:
        deny(call, errno.EPERM)
    for call in _MISSING:
        deny(call, errno.ENOSYS)
    for call in () if nested_containers else ("clone", "unshare"):
        deny(call, errno.EPERM, _NEW_USER_NAMESPACE, _NEW_USER_NAMESPACE)
    deny("socket", errno.EPERM, 0xFFFFFFFF, socket.AF_VSOCK)  # It leads to a VM's host.
    with os.fdopen(os.memfd_create("seccomp"), "rb") as program:
        check(library.seccomp_export_bpf(rules, program.fileno()))
        library.seccomp_release(rules)
        program.seek(0)
        return program.read()


def _load() -> ctypes.CDLL:
    own = Path(PREFIX, "lib", _LIBRARY)
    try:
        return ctypes.CDLL(str(own) if own.exists() else _LIBRARY)
    except OSError:
        raise EngineUnavailable(
            f"the rootless runtime needs libseccomp. Install it with: {INSTALL}"
        ) from None
