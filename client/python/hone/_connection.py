"""The hone.v1.Tuning service of a cluster, or of private services."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from hone import errors
from hone._programs import PrivateServices
from hone.v1.tuning_pb2 import GetJobRequest, ListWorkersRequest, ListWorkersResponse

_Response = TypeVar("_Response", bound=Message)

_SERVICE = "/hone.v1.Tuning/"
_PROBE_SECONDS = 3
_FAILOVER_SECONDS = 300
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # No back-off left by earlier channels.
]
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
]

_ERRORS: dict[grpc.StatusCode, type[errors.HoneError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.BadInputError,
    grpc.StatusCode.NOT_FOUND: errors.NoRecordError,
    grpc.StatusCode.UNAUTHENTICATED: errors.AccessError,
    grpc.StatusCode.PERMISSION_DENIED: errors.AccessError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.KernelError,
    grpc.StatusCode.UNAVAILABLE: errors.UnavailableError,
}
# How a call ends when its coordinator does.
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@dataclass(frozen=True)
class Cluster:
    """A cluster's address and credentials. What is left out comes from the environment."""

    address: str
    """HOST:PORT, and any standbys after commas."""
    token: str | None = field(default=None, repr=False)
    """By default the contents of $HONE_TOKEN_FILE, or $HONE_TOKEN."""
    certificate: str | os.PathLike[str] | None = None
    """The file that TLS trusts; by default $HONE_TLS_CA. With none, there is no TLS."""


def _read_secret(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise errors.BadInputError(f"cannot read '{path}': {error}") from None


def _credentials(cluster: Cluster) -> grpc.ChannelCredentials | None:
    token = cluster.token
    if token is None:
        file = os.environ.get("HONE_TOKEN_FILE")
        token = _read_secret(file) if file else os.environ.get("HONE_TOKEN", "")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise errors.BadInputError("a token is one line of ASCII")
    certificate = cluster.certificate or os.environ.get("HONE_TLS_CA")
    if not certificate:
        if token:
            raise errors.BadInputError(
                "a token is only sent over TLS; give the cluster's certificate, or set HONE_TLS_CA"
            )
        return None
    tls = grpc.ssl_channel_credentials(_read_secret(certificate).encode())
    if not token:
        return tls
    return grpc.composite_channel_credentials(tls, grpc.access_token_call_credentials(token))


def _addresses(text: str) -> list[str]:
    if text.startswith("unix:"):
        return [text]
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not host or "/" in address or not port.isdecimal() or int(port) >= 1 << 16:
            raise errors.BadInputError(
                f"'{address}' is not an address; write HOST:PORT or unix:PATH"
            )
    return addresses


def _dial(address: str, cluster: Cluster) -> grpc.Channel:
    if address.startswith("unix:"):
        return grpc.insecure_channel(address, [*_OPTIONS, ("grpc.default_authority", "localhost")])
    credentials = _credentials(cluster)
    if credentials is None:
        return grpc.insecure_channel(f"dns:///{address}", _OPTIONS + _KEEPALIVE)
    return grpc.secure_channel(f"dns:///{address}", credentials, _OPTIONS + _KEEPALIVE)


def _find_leader(cluster: Cluster) -> grpc.Channel:
    """Any answer to a trivial call will do, even a refusal, but for a standby's."""
    failures = []
    for address in _addresses(cluster.address):
        channel = _dial(address, cluster)
        try:
            probe: Any = channel.unary_unary(_SERVICE + "GetJob")
            probe(GetJobRequest().SerializeToString(), timeout=_PROBE_SECONDS)
        except grpc.RpcError as error:
            if error.code() in (*_LOST, grpc.StatusCode.DEADLINE_EXCEEDED):
                failures.append(f"{address} ({error.details()})")
                channel.close()
                continue
        return channel
    raise errors.UnavailableError(f"cannot reach a coordinator at {' or '.join(failures)}")


class Connection:
    """A call that loses a cluster's leader starts again at the next one."""

    def __init__(self, coordinator: Cluster | PrivateServices) -> None:
        self._coordinator = coordinator
        if isinstance(coordinator, Cluster):
            self._channel = _find_leader(coordinator)
        else:
            address, workers = coordinator.await_start()
            self._channel = _dial(address, Cluster(address))
            everyone = ListWorkersRequest()
            while len(self.call("ListWorkers", everyone, ListWorkersResponse).workers) < workers:
                time.sleep(0.005)

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: Message, response: type[_Response]) -> _Response:
        # On the wire, a unary call is a stream of one message.
        return list(self.stream(method, request, response))[-1]

    def stream(
        self,
        method: str,
        request: Message,
        response: type[_Response],
        on_restart: Callable[[], None] = lambda: None,
    ) -> Iterator[_Response]:
        give_up = None
        while True:
            start: Any = self._channel.unary_stream(_SERVICE + method)
            try:
                for data in start(request.SerializeToString()):
                    give_up = None
                    yield response.FromString(data)
                return
            except grpc.RpcError as error:
                failure = _ERRORS.get(error.code(), errors.HoneError)(error.details())
                if error.code() not in _LOST:
                    raise failure from None
            if isinstance(self._coordinator, PrivateServices):
                raise self._coordinator.failure() or failure
            give_up = give_up or time.monotonic() + _FAILOVER_SECONDS
            if time.monotonic() > give_up:
                raise errors.UnavailableError(
                    f"lost the coordinator at {self._coordinator.address}: {failure}"
                )
            on_restart()
            time.sleep(0.25)
            with contextlib.suppress(errors.UnavailableError):
                lost, self._channel = self._channel, _find_leader(self._coordinator)
                lost.close()


@contextlib.contextmanager
def connect(
    server: str | Cluster | None, db: str | os.PathLike[str] | None, flags: Sequence[str] = ()
) -> Iterator[Connection]:
    """Either argument overrides both variables. `flags` are for `hone serve`."""
    if server and db:
        raise errors.BadInputError("db= is for private services, and excludes server=")
    if not server and not db:
        server = os.environ.get("HONE_SERVER")
    with contextlib.ExitStack() as stack:
        coordinator: Cluster | PrivateServices
        if server:
            coordinator = Cluster(server) if isinstance(server, str) else server
        else:
            coordinator = PrivateServices(os.fspath(db) if db else None, flags)
            stack.callback(coordinator.close)
        yield stack.enter_context(contextlib.closing(Connection(coordinator)))
