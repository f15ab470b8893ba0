"""The stand-in for docker. Only the image `local`, and those that the scenario maps, run anything."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from launcher.simulator.host import init
else:
    import init

_READY_LINES = "Rx Rule Manager server(s) started\nBuffer manager initialization complete"


class Docker:
    def __init__(self, root: Path, settings: dict[str, Any]) -> None:
        self.root, self.settings = root, settings

    def main(self, args: list[str]) -> int:
        verb, target = args[0], args[-1]
        if f"docker {verb}" in self.settings["failing"]:
            print(f"Error response from daemon: {verb} of {target} failed, as the scenario says", file=sys.stderr)
            return 1
        if verb == "run":
            return self._run(args[1:])
        if verb == "kill" and not (self.root / f"{target}.pid").exists():
            print(f"Error response from daemon: No such container: {target}", file=sys.stderr)
            return 1
        if verb == "exec":
            return subprocess.call(args[2:], env=self.settings["container_env"], cwd=self.settings["cwd"])
        if verb in ("kill", "rm"):
            self._signal(target, signal.SIGTERM if verb == "kill" else signal.SIGUSR1)
        elif verb == "logs":
            print(_READY_LINES)
        elif verb == "image":
            print("[]")
        elif verb == "login":
            sys.stdin.read()
        return 0

    def _signal(self, name: str, number: int) -> None:
        pid_file = self.root / f"{name}.pid"
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(pid_file.read_text()), number)
            deadline = time.time() + 5
            while number == signal.SIGUSR1 and pid_file.exists() and time.time() < deadline:
                time.sleep(0.02)

    def _run(self, args: list[str]) -> int:
        image_at = next(index for index, arg in enumerate(args) if not arg.startswith("--"))
        options = [arg[2:].partition("=")[::2] for arg in args[:image_at]]
        image, command, named = args[image_at], args[image_at + 1 :], dict(options)
        if "entrypoint" in named:
            command = [named["entrypoint"], *command]
        if named.get("name") == "launcher-probe" and self.settings["torch"] != "real":
            print("launcher-probe:" + json.dumps(self.settings["torch"] or {}))
            return 0
        if image in self.settings["images"]:
            command = self.settings["images"][image] + command[command[:1] == ["bash"] :]
        elif image != "local":
            if named.get("name", "").startswith("launcher-"):
                print(f"simulated: {image} was not run. Only the image `local` and a scenario's `images` run here.")
            return 0
        if not command:
            print("simulated: the image `local` has no entrypoint; give the job a `command`.", file=sys.stderr)
            return 125
        return self._execute(named.get("name", "unnamed"), command, self._environment(options))

    def _environment(self, options: list[tuple[str, str]]) -> dict[str, str]:
        env: dict[str, str] = self.settings["container_env"] | {
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"
        }
        for option, setting in options:
            if option == "env":
                name, has_value, value = setting.partition("=")
                env[name] = value if has_value else os.environ[name]
        if self.settings["is_tpu"]:
            env.update(JAX_PLATFORMS="cpu", PJRT_DEVICE="CPU")  # this machine's CPU stands in for the chips
        return env

    def _execute(self, name: str, command: list[str], env: dict[str, str]) -> int:
        init.adopt_orphans()
        pid_file = self.root / f"{name}.pid"
        try:
            child = subprocess.Popen(command, env=env, cwd=self.settings["cwd"], stdin=subprocess.DEVNULL)
        except OSError as error:
            print(f"docker: exec {command[0]!r}: {error.strerror}", file=sys.stderr)
            return 127
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        signal.signal(signal.SIGUSR1, lambda *_: child.kill())
        pid_file.write_text(str(os.getpid()))
        code = child.wait()
        init.end_descendants()
        pid_file.unlink()
        return code if code >= 0 else 128 - code
