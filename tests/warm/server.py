"""Imports the heavy libraries once, then runs the real module in a fork for each sitecustomize.py."""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import sys
import tempfile
import threading
import traceback

PRELOADED = (
    *("slurmbench._measure.measurement", "slurmbench._measure.results", "slurmbench._collect.results"),
    *("slurmbench._launch.submit", "slurmbench._launch.request", "slurmbench._report.build", "typer"),
    *("slurmbench._report.figures", "matplotlib.backends.backend_agg", "torch._dynamo"),
)
SPARE_FD = 512  # above any that a client has open


def stand_in(client):
    request, received, _, _ = socket.recv_fds(client, 2**20, 64)
    words, environment, folder, numbers, cores, no_bytecode = marshal.loads(request)
    line, *files = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, SPARE_FD) for fd in (client.fileno(), *received)]
    for fd in (client.detach(), *received):
        os.close(fd)
    for fd, number in zip(files, numbers, strict=True):
        os.dup2(fd, number)
        os.close(fd)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.sched_setaffinity(0, cores)
    sys.argv, sys.dont_write_bytecode, tempfile.tempdir = words, no_bytecode, None
    if (child := os.fork()) == 0:
        os.close(line)
        os._exit(run(words[0]))
    for number in numbers:  # or the other end of a pipe would wait for this process too
        os.close(number)
    threading.Thread(target=die_with_client, args=[line], daemon=True).start()
    os.write(line, str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())


def die_with_client(line):
    os.read(line, 1)
    os.killpg(0, signal.SIGKILL)


def run(module):
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
            return 1
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 0


def serve(listener):
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                stand_in(client)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        client.close()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
