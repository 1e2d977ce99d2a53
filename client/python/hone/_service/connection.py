"""The hone.v1.Tuning service of a cluster, or of private services."""

import codecs
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from hone import errors
from hone._options import Cluster, Services
from hone._service import own_user
from hone._service.programs import PrivateServices
from hone._warn import warn
from hone.v1.tuning_pb2 import GetJobRequest, ListWorkersRequest, ListWorkersResponse

_Response = TypeVar("_Response", bound=Message)

_SERVICE = "/hone.v1.Tuning/"
_PROBE_SECONDS = 3
_FAILOVER_SECONDS = 300
_CLOCK_SLACK_SECONDS = 0.05  # gRPC's deadlines go by a coarser clock.
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A channel inherits no earlier one's back-off.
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
    grpc.StatusCode.CANCELLED: errors.UnavailableError,  # The coordinator has stopped.
}


def decode_text(data: bytes, path: object) -> str:
    """Decodes a file as the `hone` command does. A byte that is not UTF-8 is replaced."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise errors.BadInputError(f"'{path}' is UTF-16; save it as UTF-8")
    return data.decode("utf-8-sig", errors="replace")


def _read_secret(path: str | os.PathLike[str]) -> str:
    try:
        text = decode_text(Path(path).read_bytes(), path).strip()
    except OSError as error:
        raise errors.BadInputError(f"cannot read '{path}': {error.strerror}") from None
    if "\0" in text or not text:
        cause = "looks like UTF-16 or binary data; save it as UTF-8" if text else "is empty"
        raise errors.BadInputError(f"'{path}' {cause}")
    return "\n".join(text.splitlines())


@dataclass(frozen=True)
class _Tls:
    credentials: grpc.ChannelCredentials
    token: str = field(repr=False)


def _tls_of(cluster: Cluster) -> _Tls | None:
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
    return _Tls(grpc.ssl_channel_credentials(_read_secret(certificate).encode()), token)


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


class _Channel:
    """A channel to one coordinator. With `own_user_only`, `address` is one on this machine."""

    def __init__(self, address: str, tls: _Tls | None = None, own_user_only: bool = False) -> None:
        self._address = address
        self._own_user_only = own_user_only
        # grpc's own call credentials need the GIL when they are freed, which can block a fork.
        self._headers = [("authorization", f"Bearer {tls.token}")] if tls and tls.token else []
        if address.startswith("unix:"):
            names = ("grpc.default_authority", "grpc.ssl_target_name_override")
            target, options = address, [*_OPTIONS, *((name, "localhost") for name in names)]
        else:
            target, options = f"dns:///{address}", [*_OPTIONS, *_KEEPALIVE]
        if tls is None:
            self._channel = grpc.insecure_channel(target, options)
        else:
            self._channel = grpc.secure_channel(target, tls.credentials, options)

    def close(self) -> None:
        self._channel.close()

    def stream(
        self, method: str, request: Message, timeout: float | None = None
    ) -> Iterator[bytes]:
        """Raises UnavailableError if the coordinator is lost or does not answer in time."""
        # gRPC may dial again at any call, and reach whoever has taken the address by then. So the
        # owner is checked before anything is sent, and again before the answer is used.
        self._check_owner()
        start: Any = self._channel.unary_stream(_SERVICE + method)
        try:
            yield from start(request.SerializeToString(), timeout=timeout, metadata=self._headers)
        except grpc.RpcError as error:
            is_late = timeout is not None and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            kind = errors.UnavailableError if is_late else _ERRORS.get(error.code())
            raise (kind or errors.HoneError)(error.details()) from None
        self._check_owner()

    def _check_owner(self) -> None:
        if self._own_user_only:
            own_user.check(self._address)


def _find_leader(cluster: Cluster) -> _Channel:
    """A standby answers a trivial call with UNAVAILABLE. Any other answer comes from a leader."""
    tls = _tls_of(cluster)
    trusts_all = tls is not None or cluster.insecure or os.environ.get("HONE_INSECURE") == "1"
    failures = []
    refusal = None
    for address in _addresses(cluster.address):
        try:
            local = [] if trusts_all else own_user.local_addresses(address)
        except errors.UnavailableError as error:
            failures.append(f"{address} ({error})")
            continue
        for candidate in local or [address]:
            channel = _Channel(candidate, tls, own_user_only=bool(local))
            try:
                list(channel.stream("GetJob", GetJobRequest(), _PROBE_SECONDS))
            except errors.UnavailableError as error:
                failures.append(f"{candidate} ({error})")
            except errors.AccessError as error:
                refusal = error
            except errors.HoneError:
                return channel
            else:
                return channel
            channel.close()
    raise refusal or errors.UnavailableError(
        f"cannot reach a coordinator at {' or '.join(failures)}"
    )


class Connection:
    """A call that loses a cluster's leader starts again at the next one."""

    def __init__(self, coordinator: Cluster | PrivateServices) -> None:
        self._coordinator = coordinator
        if isinstance(coordinator, Cluster):
            self._channel = _find_leader(coordinator)
        else:
            address, workers = coordinator.await_start()
            self._channel = _Channel(address)
            everyone = ListWorkersRequest()
            while len(self.call("ListWorkers", everyone, ListWorkersResponse).workers) < workers:
                time.sleep(0.005)

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: Message, response: type[_Response]) -> _Response:
        # On the wire, a unary call is a stream of one message.
        return list(self.stream(method, request, response))[-1]

    def pages(self, method: str, request: Any, response: type[_Response]) -> Iterator[_Response]:
        """Goes through all the pages of a list, and passes their warnings on."""
        request.page_size = 1000
        while True:
            page: Any = self.call(method, request, response)
            warn(*page.warnings)
            yield page
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def stream(
        self,
        method: str,
        request: Message,
        response: type[_Response],
        on_restart: Callable[[], None] = lambda: None,
        timeout: float | None = None,
    ) -> Iterator[_Response]:
        """Raises TimeoutError unless the stream ends within `timeout` seconds."""
        give_up = None
        start = time.monotonic()
        while True:
            left = None if timeout is None else start + timeout - time.monotonic()
            try:
                for data in self._channel.stream(method, request, left):
                    give_up = None
                    yield response.FromString(data)
                return
            except errors.UnavailableError as error:
                failure = error
            if timeout is not None and time.monotonic() >= start + timeout - _CLOCK_SLACK_SECONDS:
                raise TimeoutError(f"no end after {timeout:g} s")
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


def cluster_of(options: Services) -> Cluster | None:
    """None means private services. `server` or `db` overrides both $HONE_SERVER and $HONE_DB."""
    server, db = options.get("server"), options.get("db")
    if server and db:
        raise errors.BadInputError("db= is for private services, and excludes server=")
    if not server and not db:
        server = os.environ.get("HONE_SERVER")
    if not server:
        return None
    return Cluster(server) if isinstance(server, str) else server


@contextlib.contextmanager
def connect(
    options: Services, *targets: str | None, workers: bool = False, missing_db: str = "empty"
) -> Iterator[Connection]:
    """The arguments after `options` are for private services, as the flags of `hone serve`."""
    with contextlib.ExitStack() as stack:
        coordinator: Cluster | PrivateServices | None = cluster_of(options)
        if coordinator is None:
            flags = [f"--target={target or 'cpu'}" for target in targets]
            flags += [f"--missing-db={missing_db}"] + ["--workers"] * workers
            coordinator = PrivateServices(os.fspath(options.get("db") or ""), flags)
            stack.callback(coordinator.close)
        yield stack.enter_context(contextlib.closing(Connection(coordinator)))
