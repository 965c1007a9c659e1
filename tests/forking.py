"""Calls that start workers, in forks of a process that has imported the libraries, which is most of a short run.

It listens on the socket that it is given, for the calls of forked.py, until its standard input ends.
"""

import gc
import inspect
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import traceback
from functools import partial
from importlib import import_module

import support
from seamproof.harness.running import execute, worker

LIBRARIES = (
    "torch._dynamo",
    "hypothesis.strategies",
    "transformers.modeling_utils",
    "transformers.processing_utils",
    "seamproof.harness.adapter",
    "seamproof.harness.cli.checking",
    "seamproof.reports.html",
)
_execute = subprocess.Popen._execute_child


def forked(main, descriptors):
    if pid := os.fork():
        return pid
    status = 0
    try:
        for number, each in enumerate(descriptors):
            os.dup2(each, number)
        main()
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def fork_a_worker(process, *arguments):
    """One in a release's environment has other libraries, and starts as ever."""
    given = inspect.signature(_execute).bind(process, *arguments).arguments
    if given["args"] != [sys.executable, "-P", "-m", worker.__name__]:
        return _execute(process, *arguments)

    def serve():
        os.setsid()
        os.closerange(3, 1024)
        os.environ.update(given["env"])
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not os.environ.get(support.LOCATES):
            execute.locate = lambda *failures: {}
        worker.main()

    pipes = given["p2cread"], given["c2pwrite"]
    process.pid, process._child_created = forked(serve, [*pipes, max(2, given["errwrite"])]), True
    for each in pipes:
        os.close(each)
    return None


def answer(variables, function, arguments):
    os.environ.update(variables)
    # The old ones remember whether their files could seek.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    getattr(support, function)(*arguments)


if __name__ == "__main__":
    for name in LIBRARIES:
        import_module(name)
    gc.freeze()
    subprocess.Popen._execute_child = fork_a_worker
    listener = socket.socket(fileno=int(sys.argv[1]))
    while select.select([sys.stdin, listener], [], [])[0] == [listener]:
        with listener.accept()[0] as client, client.makefile("rb") as asked:
            streams = socket.recv_fds(client, 1, 3)[1]
            pid = forked(partial(answer, *pickle.load(asked)), streams)
            for each in streams:
                os.close(each)
            client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
