"""Checks that a coordinator on this machine, reached without TLS, is this user's.

Whoever answers sends machine code, and `hone.load` runs it.
"""

import ipaddress
import os
import socket
import struct

from hone.errors import AccessError, UnavailableError

# These come from linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST = struct.Struct("=IHH8x BB6x 2s2x16s16s4x8s")
_REPLY = struct.Struct("=4xH10x 64xI4x")  # The message's type, and the socket's user.


def local_addresses(address: str) -> list[str]:
    """Returns the Unix socket or the loopback addresses that `address` stands for, if any."""
    if address.startswith("unix:"):
        return [address]
    host, _, port = address.rpartition(":")
    if host.lower() == "localhost":  # As in gRPC, this holds whatever /etc/hosts says.
        return [f"127.0.0.1:{port}", f"[::1]:{port}"]
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnavailableError(str(error)) from None
    local = []
    for *_, (text, *_) in found:
        ip = ipaddress.ip_address(text)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        # A connection to the address of all zeros also goes to loopback.
        if ip.is_loopback or ip.is_unspecified:
            v4 = ip if ip.is_loopback else "127.0.0.1"
            local.append(f"{v4}:{port}" if ip.version == 4 else f"[::1]:{port}")
    return local


def check(address: str) -> None:
    """Raises an error unless this user listens on `address`, one of `local_addresses`."""
    try:
        is_file = address.startswith("unix:")
        user = os.stat(address.removeprefix("unix:")).st_uid if is_file else _listener(address)
    except OSError as error:
        raise UnavailableError(error.strerror) from None
    if user != os.geteuid():
        raise AccessError(
            f"cannot use the coordinator at {address}: it belongs to user {user}, who could run "
            "code as you; share a cluster through --credentials, or pass "
            "server=Cluster(address, insecure=True) to trust that user"
        )


def _listener(address: str) -> int:
    """Asks the kernel whose socket would accept a new connection. See sock_diag(7)."""
    host, _, port = address.rpartition(":")
    ip = ipaddress.ip_address(host.strip("[]"))
    family = socket.AF_INET if ip.version == 4 else socket.AF_INET6
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, 1, family, socket.IPPROTO_TCP)
    any_cookie = b"\xff" * 8
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*header, int(port).to_bytes(2), ip.packed, ip.packed, any_cookie))
        kind, user = _REPLY.unpack(kernel.recv(_REPLY.size).ljust(_REPLY.size))
    if kind != _SOCK_DIAG_BY_FAMILY:
        raise UnavailableError("no process of this machine listens there")
    return int(user)
