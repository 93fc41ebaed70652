"""Run a step in a forked process, so that its crash, hang or global state harms no other step."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time

NETWORK_EVENTS = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "webbrowser.open"}


def forbid_network():
    """Some examples download data. From now on they fail at once, here and in every fork."""

    def refuse(event, _):
        if event in NETWORK_EVENTS:
            raise RuntimeError("the benchmark does not use the network")

    sys.addaudithook(refuse)


def send_each(generate, connection):
    # A group of its own lets the parent end this process together with any that it starts.
    os.setpgid(0, 0)
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, sys.stdout.fileno())
    os.dup2(silence, sys.stderr.fileno())
    for message in generate():
        connection.send(message)


def run_isolated(generate, seconds):
    """Return what `generate()` yields in a fork, and why it was cut short, or None if it was not."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=send_each, args=(generate, sender))
    process.start()
    sender.close()
    deadline = time.monotonic() + seconds
    messages = []
    try:
        while receiver.poll(max(0.0, deadline - time.monotonic())):
            messages.append(receiver.recv())
        return messages, f"it took over {seconds:g} s"
    except EOFError:
        process.join()
        if process.exitcode:
            return messages, f"the process died with status {process.exitcode}"
        return messages, None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
