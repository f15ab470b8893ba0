"""What every command shares: the display, signals, errors as messages, one JSON value, and the exit code."""

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from launcher.cli.display import Display, open_display
from launcher.errors import BadInput, Exit, LauncherError
from launcher.flow.signals import SIGNALS, Interrupted

if TYPE_CHECKING:
    from launcher.cloud.services import Google
    from launcher.flow.context import Context

T = TypeVar("T")


class Invocation:
    def __init__(self, as_json: bool, exits: contextlib.ExitStack) -> None:
        self.as_json, self.exits = as_json, exits
        self.display: Display = open_display(as_json)
        self.result: Any = None
        self.is_simulated = self.owns_simulator = False
        self.closing: Callable[[int, str], None] = lambda exit_code, message: None  # the last lines, whatever happened

    def google(self) -> "Google":
        from launcher.cloud.services import Google
        from launcher.cloud.session import Session

        session = Session.from_environment()
        if session.endpoint and not self.is_simulated:
            self.is_simulated = True
            self.display.note(f"SIMULATED: calls go to {session.endpoint}, not to Google. No figure below is real.")
        return Google(session)

    def context(self, name: str, bucket: str | None) -> "Context":
        from launcher.flow.context import Context
        from launcher.spec.values import cluster_name

        url, name = self.bucket(bucket), checked("NAME", cluster_name, name)
        self.result = self.result or empty_result(name)
        return Context(self.google(), url, name, self.display)

    def bucket(self, written: str | None) -> str:
        from launcher.spec.names import bucket_url

        if not written:
            raise BadInput("Which bucket? Add --bucket gs://NAME, or set LAUNCHER_BUCKET.")
        return checked("--bucket", bucket_url, written)

    def say(self, text: str) -> None:
        """The answer, for people. With --json, `result` stands in its place."""
        if not self.as_json:
            self.display.answer(text)


def empty_result(name: str | None) -> dict[str, Any]:
    """What --json prints for a command that fails before it has a run to show."""
    unknown: dict[str, Any] = dict.fromkeys(["zone", "provisioning", "seconds_to_capacity"])
    return (
        {"name": name, "state": "blocked"} | unknown | {key: [] for key in ("attempts", "skipped", "nodes", "warnings")}
    )


def checked(label: str, read: Callable[[Any], T], value: Any) -> T:
    try:
        return read(value)
    except ValueError as error:
        raise BadInput(f"{label}: {error}.") from None


def run_command(load: Callable[[], Callable[..., int | None]], values: dict[str, Any]) -> None:
    SIGNALS.install()
    with contextlib.ExitStack() as exits:
        call = Invocation(values.pop("as_json"), exits)
        code, message = _outcome(lambda: load()(call, **values))
        SIGNALS.shield()
        call.display.phase("")
        if message:
            call.display.error(message)
        call.closing(code, message)
        call.display.close()
    if call.as_json:
        result = {} if call.result is None else call.result
        if isinstance(result, dict):
            result = {"version": 1} | result | {"exit_code": code} | ({"message": message} if message else {})
        call.display.answer(json.dumps(result))
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)  # a normal exit would wait for threads that are stuck in a call


def _outcome(work: Callable[[], int | None]) -> tuple[int, str]:
    try:
        return int(work() or Exit.DONE), ""
    except LauncherError as error:
        return int(error.exit_code), str(error)
    except Interrupted:
        return int(Exit.INTERRUPTED), ""
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        return int(Exit.BAD_INPUT), f"Cannot use {error.filename}: {error.strerror}. Check that path."
    except OSError as error:
        return int(Exit.BLOCKED), f"{error}. Check the path, its permissions and the free disk space."
    except Exception:
        return (
            int(Exit.BLOCKED),
            f"This is a fault in the launcher. Please report it, with these lines:\n{traceback.format_exc()}",
        )
