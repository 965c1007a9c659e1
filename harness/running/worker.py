"""The process in which a target's code runs. Whatever it does there, the run outlives it."""

import gc
import importlib
import os
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from ..checks import DECODING
from ..confinement import confine
from ..errors import SeamproofError
from ..loading import probes
from ..loading.layout import runtime_fits
from ..loading.own_tree import keep_to
from ..reads import accounted
from ..reuse.needs import Needs
from ..reuse.recorder import Recorder
from ..reuse.setting import libraries
from ..targets.trees import Tree
from .environment import describe_environment
from .messages import Alive, FromWorker, Hello, Ready, Refused, Task


def _open_channel() -> tuple[BinaryIO, BinaryIO]:
    """Take standard input and output for messages, so that the target can neither read nor garble them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _receiver(incoming: BinaryIO) -> Callable[[], Task]:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            inbox.put(line)
        # The run has gone. A target that hangs must not outlive it.
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    return lambda: msgspec.json.decode(inbox.get(), type=Task)


def _builtin(task: Task) -> Any:
    module, function, *arguments = task.check.build.split(":")
    build = getattr(importlib.import_module(f"..{module}", __package__), function)
    return lambda job: build(job, *arguments)


def main() -> None:
    incoming, outgoing = _open_channel()

    def send(message: FromWorker) -> None:
        outgoing.write(msgspec.json.encode(message) + b"\n")
        outgoing.flush()

    hello = msgspec.json.decode(incoming.readline(), type=Hello)
    try:
        if hello.confined:
            confine(
                hello.scratch, keep=[1, 2, incoming.fileno(), outgoing.fileno()], for_an_engine=hello.in_environment
            )
    except SeamproofError as error:
        send(Refused(str(error)))
        return
    receive, target, options = _receiver(incoming), hello.target, hello.options

    # Imports make millions of objects that never die, and the default collector walks them again and again.
    gc.set_threshold(100_000)
    shared = hello.places.libraries if hello.places else libraries()
    places = hello.places
    if places and hello.in_environment:
        places = replace(places, libraries=(*places.libraries, sys.prefix, tempfile.gettempdir()))
    recorder = places and Recorder(places, hello.scratch, hello.outer_variables)

    def needs() -> Needs | None:
        return recorder.needs() if recorder else None

    root = Path(target.location).parent
    if hello.changed:
        probes.watch(root, hello.changed)

    import torch

    from ..devices import THREADS, choose_device
    from ..graphs import capture as graphs
    from ..loading.isolated import unrepeatable
    from ..loading.source import Source
    from .copies import Copies
    from .execute import Attempt, explain, show_traceback

    send(Alive())
    torch.set_num_threads(THREADS)
    native = False
    try:
        wanted = options.device or ("cuda" if options.profile == "release" else "auto")
        device = choose_device("cpu" if hello.in_environment else wanted)
        graphs.install()
        if hello.in_environment:
            from ..engines.vllm_omni.platform.devices import prepare_process

            prepare_process(Path(target.location) if target.kind == "tree" else None, unix_sockets=not hello.confined)
        elif options.imports == "native" and target.kind not in ("reference", "adapter"):
            if not runtime_fits(target):
                raise SeamproofError("--imports native needs the vLLM release that the target is built for; install it")
            native = True
        native = native or hello.in_environment or (options.imports == "auto" and runtime_fits(target))
        if target.kind in ("tree", "revision"):
            keep_to(Tree(target), list(map(Path, target.declarations)))
        # The engine looks for a GPU through native calls.
        with accounted() if hello.in_environment else nullcontext():
            source = Source(target, native=native)
        sys.dont_write_bytecode &= not hello.in_environment
        declared = {}
        if target.kind == "adapter":
            from .adapters import load_adapter

            declared = load_adapter(target)
    except BaseException as error:
        isolated = replace(hello, options=replace(options, imports="isolated"))
        again = native and options.imports == "auto" and not hello.in_environment
        show_traceback(error)
        send(Refused(explain(error), isolated if again else None, needs()))
        return
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    checks = [check._declaration for check in declared.values()]
    send(Ready(describe_environment(gpu=gpu, imports=source.imports), checks, needs()))
    builder = (lambda task: declared[task.check.id]._build) if declared else _builtin
    copies = Copies(source, lambda: Source(target, native=False), shared, apart=hello.apart)
    while task := receive():
        source = copies.enter(task.check.model)
        if recorder:
            recorder.scope = task.check.model if hello.in_environment else copies.scope
        done = Attempt(task, source, options, device, send).run(builder, Path(hello.scratch))
        if unrepeatable and hello.apart:
            send(Refused("the target cannot be imported twice", replace(hello, apart=False), needs()))
            return
        send(replace(done, needs=needs(), ran=probes.taken(root) if hello.changed else None))
        if task.method in DECODING and options.profile != "quick":
            # Cycles hold a sweep's decodes of long requests, which would add up from check to check.
            gc.collect()


if __name__ == "__main__":
    main()
