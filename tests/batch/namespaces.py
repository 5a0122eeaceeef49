"""Runs a command with a Dask cluster around it, each part of which is as on its own machine.

    unshare --map-root-user --net --pid --fork --kill-child --mount-proc \\
        python namespaces.py FOLDER COMMAND...

This namespace routes between the others over veth pairs, and has no way out. For the scheduler
and each worker, an empty file system of its own lies over FOLDER.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

SCHEDULER = "tcp://10.77.1.2:8786"


def sh(command):
    subprocess.run(command.split(), check=True)


def start(number, folder, *dask):
    own, router = f"10.77.{number}.2", f"10.77.{number}.1"
    script = (
        f"read ready && ip link set lo up && ip addr add {own}/24 dev in{number} && "
        f"ip link set in{number} up && ip route add 10.77.0.0/16 via {router} && "
        'mount -t tmpfs tmpfs "$0" && cd "$0" && exec "$@"'
    )
    command = [sys.executable, "-m", "dask", *dask, "--host", own]
    command += ["--no-dashboard", "--dashboard-address", f"{own}:0"]
    node = subprocess.Popen(
        ["unshare", "--net", "--mount", "sh", "-c", script, folder, *command],
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        env=os.environ | {"TMPDIR": folder, "PANTHEON_HOME": f"{folder}/home"},
    )
    while os.readlink(f"/proc/{node.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.01)
    sh(f"ip link add out{number} type veth peer name in{number} netns {node.pid}")
    sh(f"ip addr add {router}/24 dev out{number}")
    sh(f"ip link set out{number} up")
    node.stdin.write(b"\n")
    node.stdin.close()


if __name__ == "__main__":
    assert os.getpid() == 1, "This changes routes, so it must run in namespaces of its own."
    folder, *command = sys.argv[1:]
    sh("ip link set lo up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    start(1, folder, "scheduler", "--port", "8786")
    for number in (2, 3):
        start(number, folder, "worker", SCHEDULER, "--nthreads", "4", "--no-nanny")
    from distributed import Client

    with Client(SCHEDULER, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    sys.exit(subprocess.run(command, cwd=folder, check=False).returncode)
