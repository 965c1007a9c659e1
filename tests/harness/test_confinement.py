"""What an edited engine can reach. Every file and server here is the test's own."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ENGINE = """
import json, pathlib, shutil, socket, sys
from seamproof.harness.confinement import confine

folder, shared, port = sys.argv[1:]
confine(f"{folder}/own", keep=[1, 2], for_an_engine=True)
server = socket.create_server(("127.0.0.1", 0))
tries = {
    "its own server": lambda: socket.create_connection(server.getsockname()),
    "its own shared memory": lambda: pathlib.Path(shared).write_text("changed"),
    "its own folder": lambda: [(new := pathlib.Path(folder, "own/new")).touch(), shutil.copy2(new, f"{new}.copy")],
    "a file": lambda: pathlib.Path(folder, "kept").write_text("changed"),
    "a port": lambda: socket.create_connection(("127.0.0.1", int(port))),
    "a stream": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/stream"),
    "a datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", f"{folder}/datagram"),
}
def works(each):
    try:
        return each() is not NotImplemented
    except OSError:
        return False
print(json.dumps([name for name, each in tries.items() if works(each)]))
"""


def test_an_edited_engine_reaches_only_its_own_network_and_shared_memory():
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile(dir="/dev/shm") as shared,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(f"{folder}/stream", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(f"{folder}/datagram")
        Path(folder, "own").mkdir()
        command = [sys.executable, "-c", ENGINE, folder, shared.name, str(server.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True)
        if "allow user namespaces" in done.stderr:
            pytest.skip("needs user namespaces")
        assert json.loads(done.stdout) == ["its own server", "its own shared memory", "its own folder"]
        assert (shared.read(), Path(folder, "kept").exists()) == (b"", False)
