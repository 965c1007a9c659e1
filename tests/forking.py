"""Calls that start workers, in forks of a process that has imported the libraries, which is most of a short run.

Each line names a folder with a pickled call. Its result and its output go there, and the exit status is printed.
"""

import gc
import inspect
import os
import pickle
import signal
import subprocess
import sys
import traceback
from functools import partial
from importlib import import_module
from pathlib import Path

from seamproof.harness.running import worker

LIBRARIES = ("torch._dynamo", "hypothesis.strategies", "transformers.modeling_utils", "transformers.processing_utils")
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
        worker.main()

    pipes = given["p2cread"], given["c2pwrite"]
    process.pid, process._child_created = forked(serve, [*pipes, max(2, given["errwrite"])]), True
    for each in pipes:
        os.close(each)
    return None


def answer(folder):
    (folder / "result").write_bytes(pickle.dumps(pickle.loads((folder / "call").read_bytes())()))


if __name__ == "__main__":
    for name in (*LIBRARIES, "support"):
        import_module(name)
    gc.freeze()
    subprocess.Popen._execute_child = fork_a_worker
    for line in sys.stdin:
        folder = Path(line.strip())
        with open(os.devnull) as nothing, open(folder / "out", "w") as out, open(folder / "err", "w") as err:
            pid = forked(partial(answer, folder), [each.fileno() for each in (nothing, out, err)])
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
