"""The simulated cloud's one lock, and its timers."""

import heapq
import itertools
import threading
import time
import traceback
from collections.abc import Callable


class Timeline:
    def __init__(self, speed: float) -> None:
        self.speed = speed
        self.lock = threading.Condition()
        self.crashes: list[str] = []
        self._started = time.time()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._stopped = False
        threading.Thread(target=self._run, daemon=True).start()

    def elapsed(self) -> float:
        """Scenario seconds since the start."""
        return (time.time() - self._started) * self.speed

    def after(self, scenario_seconds: float, action: Callable[[], None]) -> None:
        self.after_real(scenario_seconds / self.speed, action)

    def after_real(self, seconds: float, action: Callable[[], None]) -> None:
        with self.lock:
            heapq.heappush(self._timers, (time.time() + seconds, next(self._order), action))
            self.lock.notify_all()

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            self.lock.notify_all()

    def _run(self) -> None:
        while not self._stopped:
            with self.lock:
                due_in = self._timers[0][0] - time.time() if self._timers else 60
                if due_in > 0:
                    self.lock.wait(min(due_in, 60))
                    continue
                try:
                    heapq.heappop(self._timers)[2]()
                except Exception:  # a fault of the simulator's own must show, not stop its clock
                    self.crashes.append(traceback.format_exc())
                self.lock.notify_all()
