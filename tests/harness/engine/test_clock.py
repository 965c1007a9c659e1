"""The clock takes over its whole process, so each test has one of its own. None imports torch."""

import subprocess
import sys
import textwrap

PREAMBLE = """
import asyncio, hashlib, queue, socket, threading, time
from seamproof.harness.engines.vllm_omni.engine.clock import TICK_SECONDS, Clock, settle

clock, seen = Clock(), []
clock.take_over()

def start(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    settle()
    return thread
"""


def printed(code):
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.split()


def test_each_kind_of_wait_ends_at_the_tick_that_reaches_it():
    code = """
        limit = 2.5 * TICK_SECONDS
        start(lambda: seen.append(time.sleep(limit)))
        start(lambda: seen.append(threading.Event().wait(limit)))
        start(lambda: seen.append(asyncio.run(asyncio.sleep(limit))))
        for _ in range(3):
            print(len(seen))
            clock.tick()
        print(len(seen), seen.count(False))
    """
    assert printed(code) == ["0", "0", "0", "3", "1"]


def test_idleness_waits_for_work_that_is_passed_along_sockets_and_queues():
    code = """
        inbox, (near, far) = queue.Queue(), socket.socketpair()

        def relay():
            while True:
                near.send(hashlib.pbkdf2_hmac("sha256", inbox.get(), b"", 2000))

        def receive():
            while far.recv(32):
                seen.append(sum(range(20_000)))

        start(relay), start(receive)
        for number in range(1, 200):
            inbox.put(b"x")
            settle()
            assert len(seen) == number
        print(len(seen))
    """
    assert printed(code) == ["199"]


def test_a_held_thread_wakes_only_when_it_is_released():
    code = """
        event = threading.Event()
        start(lambda: seen.append(event.wait(1000)))
        clock.hold(but=None)
        event.set()
        settle()
        print(seen)
        clock.release()
        print(seen)
    """
    assert printed(code) == ["[]", "[True]"]
