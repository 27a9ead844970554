"""`mcrun` without its second of imports: a server that has made them forks for each command.

`python warm.py SOCKET` serves, and `python warm.py SOCKET mcrun ARGUMENTS...` is the command. It
hands over its streams, folder and environment. Polars is left to each child, as it can't be forked.
"""

import marshal
import os
import socket
import sys


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"."], [0, 1, 2])
        line.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
        line.shutdown(socket.SHUT_WR)
        return line.recv(1)[0]


def serve(address):
    import gc
    import importlib
    import signal

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as mcrun sets it, before NumPy is imported
    libraries = "bs4 gymnasium matplotlib.figure rich.table scipy.sparse.csgraph scipy.special yaml"
    for name in libraries.split():
        importlib.import_module(name)
    importlib.import_module("numba").njit(lambda: 0)()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while True:
            with server.accept()[0] as line:
                if os.fork():
                    continue
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if not (command := os.fork()):
                    return take_over(line)
                line.send(bytes([os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]) % 256]))
                os._exit(0)


def take_over(line):
    for number, stream in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout, sys.stderr = (open(n, "w", 1, "utf-8", closefd=False) for n in (1, 2))  # noqa: SIM115
    sys.argv, folder, environment = marshal.loads(line.makefile("rb").read())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    del sys.path[0]  # this folder


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(ask(sys.argv[1], sys.argv[2:]))
    serve(sys.argv[1])
    from mcrun.__main__ import main

    main()
