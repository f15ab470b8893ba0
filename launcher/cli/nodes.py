"""exec, cp, ssh, ssh-config, top, doctor, profile and set-version."""

import itertools
import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

from launcher.access import copy as copying
from launcher.access import diagnostics, versions
from launcher.access import ssh as login
from launcher.access import ssh_config as host_entries
from launcher.access.cluster import chosen_nodes, refuse_sweep, require_up
from launcher.access.copy_paths import parse_copy
from launcher.access.diagnostics import Expected, Finding, judge
from launcher.access.execute import execute as execute_on
from launcher.access.forwards import parse_forward
from launcher.access.stdin import open_stdin
from launcher.api.client import Target
from launcher.cli.runner import Invocation
from launcher.cli.tables import table
from launcher.errors import BadInput, Exit, JobFailed
from launcher.interrupts import INTERRUPTS
from launcher.node import facts
from launcher.spec import names, values
from launcher.spec.values import checked
from launcher.workdir.remarks import describe_size


def execute(
    call: Invocation,
    name: str,
    command: Sequence[str],
    bucket: str | None,
    node: int | None,
    container: bool,
    stdin: bool | None,
    trial: str | None,
) -> None:
    if not command:
        raise BadInput(f"Which command? Write it after two dashes: launcher exec {name} -- nvidia-smi -L")
    target = _cluster(call, name, bucket)
    words = [checked("COMMAND", values.text, word) for word in command]
    nodes = execute_on(target, words, trial, node, container, call.display.output, open_stdin(stdin), bool(stdin))
    call.result = {"name": target.name, "nodes": nodes}
    call.display.flush()
    if failed := [
        f"Node {one['rank']}: {one['error'] or 'exit code ' + str(one['exit_code'])}"
        for one in nodes
        if one["exit_code"] != 0
    ]:
        raise JobFailed("\n".join(failed))


def copy(
    call: Invocation, paths: Sequence[str], bucket: str | None, node: int | None, container: bool, trial: str | None
) -> None:
    wanted = parse_copy(paths)
    target = _cluster(call, wanted.name, bucket)
    call.result = {"name": target.name}
    doing, shown_at = f"Copying {'to' if wanted.is_upload else 'from'} {target.name}", time.monotonic()

    def show(size: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > (1 if sys.stderr.isatty() else 15):
            call.display.phase(f"{doing}: {describe_size(size)} so far")
            shown_at = time.monotonic()

    call.display.phase(doing)
    done = copying.copy(target, wanted, trial, node, container, show)
    call.display.phase("")
    tally, ranks = done.tally, [one.rank for one in done.nodes]
    if tally.skipped:
        more = tally.skipped - len(tally.skipped_names)
        call.display.warn(f"Not copied: {', '.join(tally.skipped_names)}{f', and {more} more' * bool(more)}.")
    call.result |= {"files": tally.files, "bytes": tally.size, "skipped": tally.skipped}
    call.result |= {"targets": done.targets, "nodes": ranks}
    places = done.targets[:3] + ["…"] * (len(done.targets) > 3)
    nodes = f"node {ranks[0]}" if len(ranks) == 1 else f"all {len(ranks)} nodes"
    where = f" {'on' if wanted.is_upload else 'from'} {nodes}" * bool(ranks)
    files = f"{tally.files:,} file{'s' * (tally.files != 1)}"
    call.say(f"Copied {files} ({describe_size(tally.size)}) to {', '.join(places)}{where}.")


def ssh(
    call: Invocation,
    name: str,
    command: Sequence[str],
    bucket: str | None,
    node: int,
    notebook: bool,
    port: int,
    image: str | None,
    container: bool,
    forward: Sequence[str],
    only_forward: bool,
    trial: str | None,
) -> int:
    if notebook and container:
        raise BadInput("--notebook starts a container of its own. Leave --container out.")
    if only_forward and (not forward or command or container or notebook):
        raise BadInput("-N only forwards ports: give it a -L, and no command, --container or --notebook.")
    forwards = [parse_forward(one) for one in forward]
    visit = login.Visit(
        trial, node, command, container, forwards, only_forward, port if notebook else None, _image(image)
    )
    target = _cluster(call, name, bucket)
    stdout = (sys.stderr if call.as_json else sys.stdout).fileno()
    rehearses_notebook, code = notebook and call.is_simulated, None
    if rehearses_notebook and login.missing_program():
        run = require_up(target, trial)
        login.prepare_jupyter(target, run, chosen_nodes(run, node)[0], port, _image(image))
    else:
        code = login.ssh(target, visit, stdout)
    call.result = {"name": target.name, "ssh_exit_code": code}
    if rehearses_notebook and code in (None, login.COULD_NOT_LOG_IN):
        _note_placeholders(call, target, node, None)
        call.display.note("Jupyter was not started: the simulator has no SSH tunnel.")
        return Exit.DONE
    INTERRUPTS.hold()
    if code == login.COULD_NOT_LOG_IN:
        call.display.note(
            "ssh could not log in. A new key can take a minute to arrive, and the tunnel needs"
            " roles/iap.tunnelResourceAccessor."
        )
    return Exit.JOB_FAILED if code else Exit.DONE


def ssh_config(call: Invocation, name: str, bucket: str | None, install: bool) -> None:
    target = _cluster(call, name, bucket)
    refuse_sweep(target, f"Log in with `launcher ssh {target.name} --trial N`.")
    run = require_up(target)
    config, hosts = host_entries.config_for(target, run, run.nodes)
    call.result = {"name": target.name, "hosts": [host.name for host in hosts], "config": config}
    call.say(config.rstrip())
    if call.is_simulated:
        call.display.note("The simulator tunnels no SSH: used as they are, these entries would ask the real Google.")
    if install:
        changed = host_entries.install(run.request.cluster.stem, config)
        call.display.note(
            f"{changed} includes these now. Try `ssh {hosts[0].name}`, or pick that host in VS Code's Remote-SSH."
        )


def top(call: Invocation, name: str, bucket: str | None, watch: bool, trial: str | None) -> None:
    if watch and call.as_json:
        raise BadInput("--json prints one value, and --watch never ends. Use one of them.")
    target = _cluster(call, name, bucket)
    run = require_up(target, trial)
    for turn in itertools.count():
        nodes = diagnostics.usage(target, run)
        if turn == 0:
            _note_placeholders(call, target, None, "tpu_info")
        call.result = {"name": target.name, "nodes": nodes}
        rows = [_usage_row(node["rank"], device) for node in nodes for device in node["devices"]]
        if watch and sys.stdout.isatty():
            print("\x1b[H\x1b[2J", end="", flush=True)
        call.say(
            table(("NODE", "DEVICE", "CHIP", "TYPE", "PID", "MEMORY (GiB)", "DUTY CYCLE"), rows)
            if rows
            else "No GPU or TPU was found."
        )
        errors = [f"Node {node['rank']}: {node['error']}" for node in nodes if node["error"]]
        if errors:
            raise JobFailed("\n".join(errors))
        if not watch:
            return
        time.sleep(2)


def _usage_row(rank: int, device: dict[str, Any]) -> tuple[object, ...]:
    used = "-" if device["memory_used"] is None else f"{device['memory_used'] / 2**30:.1f}"
    duty = "no workload" if device["duty_cycle"] is None else f"{device['duty_cycle']:.0f}%"
    return (
        rank,
        device["device"],
        device["chip"],
        device["type"],
        device["pid"] or "-",
        f"{used} / {device['memory_total'] / 2**30:.0f}",
        duty,
    )


def doctor(
    call: Invocation,
    name: str | None,
    bucket: str | None,
    image: str | None,
    nccl: bool,
    local: bool,
    trial: str | None,
) -> int:
    if local == bool(name) or (local and (nccl or image or trial)):
        raise BadInput("Give a cluster's NAME, or --local alone for this machine.")
    findings: list[tuple[int | None, Finding]]
    if name:
        findings = [
            (node.rank, finding)
            for node, finding in diagnostics.examine(_cluster(call, name, bucket), trial, _image(image), nccl)
        ]
    else:
        host = facts.host_facts()
        # The shell's own Python first: that is where a user's torch is.
        torch = facts.torch_facts(["python3", "-c", facts.TORCH_PROBE]) or facts.torch_facts(
            [sys.executable, "-c", facts.TORCH_PROBE]
        )
        expected = Expected(
            gpus=0 if host["tpu_devices"] else max(len(host["gpus"]), 1),
            tpu_chips=min(host["tpu_devices"], 1),
            is_local=True,
        )
        findings = [(None, finding) for finding in judge({"host": host, "torch": torch}, expected)]
    call.display.phase("")
    call.result = {
        "findings": [
            {"rank": rank, "level": finding.level, "check": finding.check, "message": finding.message}
            for rank, finding in findings
        ]
    }
    rows = [
        ("here" if rank is None else rank, finding.level, finding.check, finding.message) for rank, finding in findings
    ]
    call.say(
        table(("NODE", "", "CHECK", "FINDING"), rows) if rows else "The nodes answer, and have no accelerator to check."
    )
    return Exit.JOB_FAILED if any(finding.level == "fail" for _, finding in findings) else Exit.DONE


def profile(
    call: Invocation,
    name: str,
    bucket: str | None,
    node: int | None,
    seconds: float,
    port: int | None,
    trial: str | None,
) -> None:
    target = _cluster(call, name, bucket)
    call.result = diagnostics.profile(target, trial, node, seconds, port)
    _note_placeholders(call, target, node, "xprof")
    call.display.phase("")
    call.say(
        "\n".join(
            [
                *call.result["files"],
                f"Open it with: pip install xprof && xprof --logdir={shlex.quote(call.result['url'])}",
            ]
        )
    )


def set_version(call: Invocation, name: str, version: str, bucket: str | None, restart: str, recreate: bool) -> None:
    always = checked("--restart", values.choice("always", "if-needed"), restart) == "always"
    wanted = versions.parse_version(version)
    client, name = call.client_for(name, bucket)
    done = call.result = client.set_version(name, wanted, always, recreate)
    call.display.phase("")
    stopped = (
        f" Processes that held chips, and were stopped: {done['stopped_processes']}."
        if done.get("stopped_processes")
        else ""
    )
    verb = (
        "now has" if done["changed"] else "was restarted on" if done["restarted"] else "was left alone: it already has"
    )
    call.say(f"Every host {verb} {done['version_installed']}.{stopped}")
    if isinstance(wanted, versions.Image) and done["restarted"] and client.view:
        call.say(f"Follow the job with: {client.view.run.request.cluster.command('attach')}")


def _note_placeholders(call: Invocation, target: Target, rank: int | None, tool: str | None) -> None:
    """The simulator's installer says what it did not really install."""
    if call.is_simulated and target.view:
        diagnostics.relay_installer(target, target.view.run, rank, tool)


def _cluster(call: Invocation, name: str, bucket: str | None) -> Target:
    client, name = call.client_for(name, bucket)
    return client.cluster(name)


def _image(written: str | None) -> str | None:
    return written and checked("--image", names.image_name, written)
