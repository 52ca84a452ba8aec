"""A program that runs a command on behalf of a process, without being that process's child.

Its arguments are a socket, that process's id, and the command. It writes its own id to the socket,
and later the command's exit status. It kills the command when the socket closes or the process
ends, even while native code holds the command's interpreter.
"""

import os
import sys


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _supervise(channel: int, owner: int, child: int) -> None:
    # Only now, so that the command does not wait for them.
    import selectors
    import signal
    import threading
    from contextlib import suppress

    def kill_when_unwanted() -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(channel, selectors.EVENT_READ)
            # A fork of the owner may hold the socket open.
            while not selector.select(1) and _is_running(owner):
                pass
        os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_when_unwanted, daemon=True).start()
    status = 0
    with suppress(ChildProcessError):  # the owner ignores SIGCHLD, and so do we
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.write(channel, b"%d\n" % status)


def main(channel: int, owner: int, command: list[str]) -> None:
    if os.fork() == 0:
        os.set_inheritable(channel, False)
        os.write(channel, b"%d\n" % os.getpid())
        child = os.posix_spawn(command[0], command, os.environ)
        for pipe in (0, 1):  # the owner must see them close when the command ends
            os.dup2(2, pipe)
        _supervise(channel, owner, child)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
