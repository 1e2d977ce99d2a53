"""The exceptions that hone raises. Those of a coordinator carry its message."""


class HoneError(Exception):
    """The base of all the others."""


class BadInputError(HoneError, ValueError):
    """A workload, parameter, schedule, target or option was refused."""


class ArgumentError(BadInputError, TypeError):
    """A tensor does not fit the kernel, or a workload is of a type that hone does not take."""


class NoRecordError(HoneError, LookupError):
    """Nothing is stored for this workload and target, or under this id."""


class AccessError(HoneError, PermissionError):
    """The token was refused or may not do this, or the coordinator is another user's."""


class UnavailableError(HoneError, ConnectionError):
    """No coordinator answers."""


class JobError(HoneError):
    """A job failed, or someone else cancelled it. Its trials so far are stored."""


class KernelError(HoneError):
    """A kernel could not be built, failed its check, or cannot run on this machine."""


class NotInstalledError(HoneError):
    """hone's programs are needed, and were not found."""
