"""`make mutants`: removes each guard of the life cycle and of the lease in turn, and fails if the tests do not notice.

A guard is an `if` statement. One that leaves early is removed by never taking it, and any other by always taking it.
The general mutation tools start an interpreter for each of many other kinds of change, which would take hours here.
"""

import ast
import gc
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import types
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import REPOSITORY

SOURCES = [*sorted((REPOSITORY / "launcher/run").glob("[!_]*.py")), REPOSITORY / "launcher/store/lease.py"]
TESTS = [
    *(f"tests/unit/{folder}" for folder in ("step", "life_cycle")),
    *(
        f"tests/unit/test_{name}.py"
        for name in ("lease", "search", "stored_formats", "schedules", "replay", "guard_rails")
    ),
]
_PYTEST = [
    "-q",
    "-x",
    "-m",
    "not slow",
    "--no-header",
    "--tb=no",
    "-p",
    "no:cacheprovider",
    "-p",
    "no:xdist",
    "-p",
    "no:hypothesispytest",
]
# A test hangs once it takes this much longer than with every guard in place. A fixed time would let a busy machine
# pass a slow test off as one that noticed.
_HANG_SECONDS, _HANG_FACTOR = 20, 10


@dataclass(frozen=True)
class Guard:
    path: Path
    line: int
    text: str
    removed_as: bool

    def __str__(self):
        return f"{self.path.relative_to(REPOSITORY)}:{self.line}: if {self.text}"


def guards():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.If):
                leaves_early = isinstance(node.body[-1], ast.Return | ast.Raise | ast.Continue)
                yield Guard(path, node.lineno, ast.unparse(node.test), not leaves_early)


def rewrite(path, wrap):
    """Swap the code of the module's functions in place, so that whoever has imported them gets the change too."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and (template := wrap(node.lineno)):
            node.test = ast.parse(template.replace("TEST", ast.unparse(node.test)), mode="eval").body
    codes, pending = {}, [compile(ast.fix_missing_locations(tree), str(path), "exec")]
    while pending:
        code = pending.pop()
        codes[code.co_qualname] = code
        pending += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    for function in _FUNCTIONS[str(path)]:
        function.__code__ = codes[function.__code__.co_qualname]


_FUNCTIONS = defaultdict(list)


class Witnesses:
    """For each guard, the tests in which it mattered. No other can notice that it is gone."""

    def __init__(self, all_guards):
        self.found, self.seconds, self._test = defaultdict(set), {}, None
        for path in SOURCES:
            numbers = {guard.line: number for number, guard in enumerate(all_guards) if guard.path == path}
            rewrite(path, lambda line, numbers=numbers: f"_witness({numbers[line]}, TEST)")
        self._guards, __builtins__._witness = all_guards, self._see

    def _see(self, number, value):
        if bool(value) != self._guards[number].removed_as:
            self.found[number].add(self._test)
        return value

    def pytest_runtest_logstart(self, nodeid):
        self._test = nodeid

    def pytest_runtest_logreport(self, report):
        self.seconds[report.nodeid] = self.seconds.get(report.nodeid, 0) + report.duration


class Only:
    def __init__(self, tests):
        self._seconds = tests

    def pytest_collection_modifyitems(self, items):
        items[:] = sorted(
            (item for item in items if item.nodeid in self._seconds), key=lambda item: self._seconds[item.nodeid]
        )
        for item in items:
            item.add_marker(pytest.mark.timeout(_HANG_SECONDS + _HANG_FACTOR * self._seconds[item.nodeid]))


def find_witnesses(all_guards):
    with tempfile.TemporaryFile("w+") as file:
        if (child := os.fork()) == 0:
            witnesses = Witnesses(all_guards)
            code = pytest.main([*_PYTEST, *TESTS], [witnesses])
            json.dump({n: {t: witnesses.seconds[t] for t in tests} for n, tests in witnesses.found.items()}, file)
            file.flush()
            os._exit(code)
        if os.waitpid(child, 0)[1]:
            sys.exit("The tests fail with every guard in place.")
        file.seek(0)
        return {int(number): tests for number, tests in json.load(file).items()}


def is_noticed(case):
    guard, tests = case
    if not tests:
        return False
    if (child := os.fork()) == 0:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        # The condition is still worked out, since it may bind a name.
        rewrite(guard.path, lambda line: line == guard.line and f"[(TEST), {guard.removed_as}][1]")
        files = sorted({test.partition("::")[0] for test in tests})
        os._exit(pytest.main([*_PYTEST, *files], [Only(tests)]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == pytest.ExitCode.TESTS_FAILED


def main(only):
    sources = [".".join(path.relative_to(REPOSITORY).with_suffix("").parts) for path in SOURCES]
    for module in ("tests.world.schedules", "launcher.simulator.server", "launcher.gitops.review", *sources):
        importlib.import_module(module)
    for thing in gc.get_objects():
        if type(thing) is types.FunctionType and "<" not in thing.__code__.co_qualname:
            _FUNCTIONS[thing.__code__.co_filename].append(thing)
    all_guards = list(guards())
    witnesses = find_witnesses(all_guards)
    cases = [(g, witnesses.get(n, {})) for n, g in enumerate(all_guards) if not only or any(o in str(g) for o in only)]
    survivors = []
    gc.freeze()  # or each child would copy every page as it collects
    with multiprocessing.Pool() as pool:
        for (guard, tests), noticed in zip(cases, pool.imap(is_noticed, cases), strict=True):
            if not noticed:
                survivors.append(guard)
                print(f"SURVIVED {len(tests)} tests: {guard}", flush=True)
    print(f"{len(cases) - len(survivors)} passed, {len(survivors)} failed")
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main(sys.argv[1:])
