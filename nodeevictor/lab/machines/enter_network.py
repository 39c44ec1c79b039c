"""Runs a command in a new network namespace, which has only a loopback interface.

Usage: enter_network.py UID:GID|- HANDOVER COMMAND...

It sends a new socket of the namespace to HANDOVER for each byte that it gets, which is the address
family. A socket stays in its namespace, whoever holds it. A zero starts the command, and a child
goes on sending sockets.
This file runs as a script, with the standard library alone.
"""

import array
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_PR_SET_DUMPABLE = 4
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def main() -> None:
    user, handover, *command = sys.argv[1:]
    libc, lab = ctypes.CDLL(None, use_errno=True), socket.socket(socket.AF_UNIX)
    lab.connect(f"\0{handover}")
    if user != "-":
        uid, gid = map(int, user.split(":"))
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
        libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)  # or its own files in /proc would stay root's
    uid, gid = os.getuid(), os.getgid()
    if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:  # noqa: PTH123
            file.write(text.encode())
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    while family := lab.recv(1):
        if family[0]:
            with socket.socket(family[0]) as made:
                rights = array.array("i", [made.fileno()])
                lab.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
        elif os.fork():
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            os.execv(command[0], command)


if __name__ == "__main__":
    main()
