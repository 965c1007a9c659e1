"""Asking forking.py for a call. As a program, it is `seamproof` for the tests' shell scripts: ADDRESS ARGUMENT..."""

import os
import pickle
import socket
import sys


def call(address, streams, function, *arguments):
    """The exit status of `function`, a name in support.py, in a fork that has these variables and three streams."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"?"], streams)
        server.sendall(pickle.dumps((dict(os.environ), function, arguments)))
        return int(server.recv(16))


if __name__ == "__main__":
    sys.exit(call(sys.argv[1], [0, 1, 2], "command", os.getcwd(), ["seamproof", *sys.argv[2:]]))
