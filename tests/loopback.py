"""torch's rendezvous listens on every interface, so ranks run in a network of their own, which has only loopback."""

import os
import shutil
import subprocess
import sys

import pytest

_PRIVATE = ["unshare", "--map-root-user", "--net"]
_RAISE_LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41));"
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def run_ranks(*arguments, cwd=None):
    """Runs Python with these arguments on the CPU, and returns what it printed."""
    if not shutil.which("unshare") or subprocess.run([*_PRIVATE, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not available")
    command = [*_PRIVATE, sys.executable, "-c", _RAISE_LOOPBACK, *map(str, arguments)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, cwd=cwd)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
