"""SIGINT and SIGTERM as an exception. A second one waits until the machines have been told to go; a third does not."""

import signal
from types import FrameType


class Interrupted(BaseException):
    pass


class _Signals:
    def __init__(self) -> None:
        self._is_shielded = False
        self._held = self.count = 0

    def install(self) -> None:
        # As PID 1 in a container, a signal with no handler is ignored.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
                signal.signal(number, self._handle)

    def shield(self) -> None:
        self._is_shielded = True

    def unshield(self) -> None:
        self._is_shielded = False
        if self._held:
            self._raise()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._held += 1
        self.count += 1
        if not self._is_shielded or self._held > 1:
            self._raise()

    def _raise(self) -> None:
        self._is_shielded, self._held = True, 0
        raise Interrupted


SIGNALS = _Signals()
