"""A real ssh, with the generated config, against a real sshd on loopback. Only the IAP tunnel is a stand-in."""

import getpass
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import blocks
from tests.harness import NAME, REPOSITORY, SMALL, A, Running, clean_environment, eventually, room, tool
from tests.wheels import write_wheel

RELAY = """#!{python}
import os, socket, sys, threading
open({log!r}, "a").write(" ".join(sys.argv[1:]) + "\\n")
link = socket.create_connection(("127.0.0.1", {port}))
def upstream():
    while data := os.read(0, 65536):
        link.sendall(data)
    os._exit(0)
threading.Thread(target=upstream, daemon=True).start()
while data := link.recv(65536):
    os.write(1, data)
"""
JUPYTER = "import sys\ndef main():\n    print('jupyter', *sys.argv[1:])"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    """It lets in whichever keys the node's metadata holds, as Google's guest agent would."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.home = folder / "my home 100%"
        self.home.mkdir()
        relay = self.home / "gcloud"
        relay.write_text(RELAY.format(python=sys.executable, log=str(folder / "tunnels"), port=self.port))
        relay.chmod(0o755)
        # An sshd that is not the machine's own can log in only the user who runs it.
        (self.home / "ssh").write_text(f'#!/bin/sh\nexec {tool("ssh", "ssh")} -l {getpass.getuser()} "$@"\n')
        (self.home / "ssh").chmod(0o755)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(
                [str(self.home), str(Path(tool("ssh", "ssh")).parent), clean_environment()["PATH"]]
            ),
        }

    def stand_in_for(self, node, *more_options):
        """With a new host key, in place of the one that the node's agent published."""
        eventually(lambda: "hostkeys/ssh-ed25519" in node.guest_attributes)
        self.stop()
        key = self.folder / "host_key"
        key.unlink(missing_ok=True)
        subprocess.run([tool("ssh", "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        options = [
            f"Port={self.port}",
            "ListenAddress=127.0.0.1",
            f"AuthorizedKeysFile={self.folder}/authorized",
            "StrictModes=no",
            "PidFile=none",
            "PerSourcePenalties=no",
            *more_options,
        ]
        command = [
            tool("ssh", "sshd"),
            "-D",
            "-e",
            "-f",
            "/dev/null",
            "-h",
            str(key),
            *(f"-o{option}" for option in options),
        ]
        if os.geteuid() == 0:
            # As root it wants an account and a folder of its own, which it gets in a private view of the files.
            (self.folder / "passwd").write_text(Path("/etc/passwd").read_text() + "sshd:x:65533:65534::/:/bin/false\n")
            prepare = (
                'mount --bind "$0" /etc/passwd && mount -t tmpfs -o mode=755 none /var && mkdir /var/empty && exec "$@"'
            )
            command = ["unshare", "--mount", "sh", "-c", prepare, self.folder / "passwd", *command]
        self.process = subprocess.Popen(command)
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", self.port)) == 0, 20)
        node.guest_attributes["hostkeys/ssh-ed25519"] = key.with_suffix(".pub").read_text().split()[1]

    def admit(self, metadata):
        (self.folder / "authorized").write_text(
            "".join(line.partition(":")[2] + "\n" for line in metadata["ssh-keys"].splitlines())
        )

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()


@pytest.fixture
def sshd(tmp_path):
    server = Sshd(tmp_path)
    yield server
    server.stop()


def test_ssh_logs_in_with_the_generated_config_and_refuses_a_changed_host_key(cloud, sshd):
    google = cloud(zones=room(A))
    google.up(SMALL).expect(0)
    node = min(google.vms, key=lambda vm: vm.name)
    sshd.stand_in_for(node)
    own = b"Host mine\r\n  User me\r\n"
    (sshd.home / ".ssh").mkdir()
    (sshd.folder / "dotfile").write_bytes(own)
    (sshd.home / ".ssh/config").symlink_to(sshd.folder / "dotfile")
    for _ in range(2):
        config = google.run("ssh-config", NAME, "--install", env=sshd.env).expect(0).out
    assert (sshd.folder / "dotfile").read_bytes() == b"Include ~/.ssh/accel-launcher/*.conf\r\n" + own
    assert (
        config.count("\nHost ") == 2 and "User launcher" in config and len(node.metadata["ssh-keys"].splitlines()) == 1
    )
    sshd.admit(node.metadata)

    (installed,) = sshd.home.glob(".ssh/accel-launcher/*.conf")
    plain = [sshd.home / "ssh", "-F", installed, f"{NAME}-0", "echo hello"]
    assert subprocess.run(plain, capture_output=True, stdin=subprocess.DEVNULL).stdout == b"hello\n"
    assert (
        f"compute start-iap-tunnel {node.name} 22 --listen-on-stdin --project=acme-ml --zone={A}"
        in (sshd.folder / "tunnels").read_text()
    )
    assert google.run("ssh", NAME, "--", "printf", "%s|", "a b", "$(id)", env=sshd.env).expect(0).out == "a b|$(id)|"

    sshd.stand_in_for(node)
    refused = subprocess.run(plain, capture_output=True, stdin=subprocess.DEVNULL)
    assert (refused.returncode, refused.stdout) == (255, b"") and b"HOST IDENTIFICATION HAS CHANGED" in refused.stderr
    assert "HAS CHANGED" in google.run("ssh", NAME, "--", "true", env=sshd.env).expect(1).err


@pytest.mark.slow
def test_ssh_waits_for_a_new_key_and_follows_the_vms_own_os_login_setting(cloud, sshd):
    google = cloud(zones=room(A))
    google.up(SMALL | {"node_count": 1}).expect(0)
    (node,) = google.vms
    sshd.stand_in_for(node)
    tunnels, ran = sshd.folder / "tunnels", sshd.folder / "ran"
    login = google.start("ssh", NAME, "--", f"echo once >>{ran}; exit 255", env=sshd.env)
    eventually(lambda: login.process.poll() is not None or (tunnels.exists() and tunnels.read_text().count("\n") > 1))
    sshd.admit(node.metadata)
    assert "Permission denied" not in login.wait().expect(1).err and ran.read_text() == "once\n"

    node.metadata["enable-oslogin"] = "TRUE"
    entries = google.run("ssh-config", NAME, env=sshd.env).expect(0)
    assert "User user_example_com" in entries.out and "would ask the real Google" in entries.err


@pytest.mark.slow
def test_ssh_forwards_ports_and_enters_the_jobs_container(cloud, sshd):
    google = cloud(zones=room(A))
    google.job({"command": "echo started; sleep 600"}, SMALL | {"node_count": 1}, "--keep", "--detach").expect(0)
    (node,) = google.vms
    root = google.inside.guests.root(node.name)
    (sshd.home / "sudo").write_text('#!/bin/sh\nexec "$@"\n')
    (sshd.home / "sudo").chmod(0o755)
    (sshd.home / "docker").symlink_to(root / "bin/docker")
    sshd.stand_in_for(node, f'SetEnv="PATH={sshd.home}:{os.defpath}"')
    google.run("ssh-config", NAME, env=sshd.env).expect(0)
    sshd.admit(node.metadata)

    ports = [free_port(), free_port()]
    forwards = ["-L", f"{ports[0]}:localhost:{sshd.port}", f"-L{ports[1]}:{sshd.port}"]
    tunnel = google.start("ssh", NAME, *forwards, "-N", env=sshd.env)
    for port in ports:
        with socket.socket() as link:
            eventually(lambda link=link, port=port: link.connect_ex(("127.0.0.1", port)) == 0)
            assert link.recv(8) == b"SSH-2.0-"
    assert "is in use" in google.run("ssh", NAME, *forwards, env=sshd.env).expect(2).err
    tunnel.process.terminate()
    tunnel.wait().expect(130)
    eventually(lambda: socket.socket().connect_ex(("127.0.0.1", ports[0])) != 0)

    def inside(*command):
        return google.run("ssh", NAME, "--container", "--", *command, env=sshd.env)

    assert inside("printf", "%s|", "a b", "$(id)").expect(0).out == "a b|$(id)|"
    assert inside("echo ${BASH_VERSION:+bash} $GLOO_SOCKET_IFNAME").expect(0).out.startswith("bash lo")
    (root / "launcher-job.pid").rename(root / "hidden.pid")
    assert "cannot be entered" in inside("true").expect(1).err
    (root / "hidden.pid").rename(root / "launcher-job.pid")
    google.run("cancel", NAME).expect(0)
    assert "needs a running job" in inside().expect(2).err


@pytest.mark.slow
def test_os_login_takes_the_key_in_place_of_metadata(cloud, sshd):
    google = cloud(zones=room(A), os_login=True)
    google.up(SMALL | {"node_count": 1}).expect(0)
    assert "User user_example_com" in google.run("ssh-config", NAME, env=sshd.env).expect(0).out
    assert google.calls("importSshPublicKey") and "ssh-keys" not in google.vms[0].metadata
    google.vms[0].metadata["enable-oslogin"] = "FALSE"
    assert "User launcher" in google.run("ssh-config", NAME, env=sshd.env).expect(0).out


def test_the_tpu_quickstart_runs_as_written(cloud, sshd, tmp_path):
    for version in ("0.10.1", "0.10.2"):
        write_wheel(
            tmp_path, "jax", version, "def local_devices(): return ['stand-in']\ndevices = local_devices", extra="tpu"
        )
    write_wheel(tmp_path, "jupyterlab", "4.0", JUPYTER)
    google = cloud(zones=room(A), node={"env": {"UV_FIND_LINKS": str(tmp_path), "UV_NO_INDEX": "1"}})
    commands = [line for line in blocks(REPOSITORY / "docs/tpus.md")[0].splitlines() if line.startswith("launcher")]
    env, said = google.env | sshd.env | {"PROJECT": "acme-ml"}, []
    for command in commands:
        if "launcher down" in command:
            (host,) = google.vms
            sshd.admit(host.metadata)
            port = free_port()
            notebook = google.run("ssh", "tpu", "--notebook", "--port", port, env=sshd.env).expect(0)
            assert f"jupyter --no-browser --ip=127.0.0.1 --port={port}" in notebook.out
            assert f"compute start-iap-tunnel {host.name} 22" in (sshd.folder / "tunnels").read_text()
        said.append(Running([command], env, program=["bash", "-c"]).wait().expect(0).out)
        if "launcher up" in command:
            sshd.stand_in_for(google.vms[0])
    assert len(commands) == 5 and "Host tpu-0" in said[1] and "now has 0.10.1" in said[2] and "no workload" in said[3]
    google.assert_nothing_left()
