"""Exit codes, and the errors that reach the user as a message instead of a traceback."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    JOB_FAILED = 1
    BAD_INPUT = 2
    NO_CAPACITY = 3
    BLOCKED = 4
    MAY_BE_BILLING = 5
    INTERRUPTED = 130


class LauncherError(Exception):
    """Its text names the cause and the fix."""

    exit_code = Exit.BLOCKED


class BadInput(LauncherError):
    exit_code = Exit.BAD_INPUT


class NoCapacity(LauncherError):
    exit_code = Exit.NO_CAPACITY


class Blocked(LauncherError):
    """The project stands in the way: credentials, permission, policy, quota, a name in use."""


class MayBeBilling(LauncherError):
    exit_code = Exit.MAY_BE_BILLING


class JobFailed(LauncherError):
    exit_code = Exit.JOB_FAILED
