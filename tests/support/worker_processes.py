"""Finds the processes that work for this one, which are not its children."""

import os

import psutil


def _supervises_for_us(process):
    command = process.info["cmdline"] or []
    is_supervisor = len(command) > 4 and command[2].endswith("supervisor.py")
    return is_supervisor and command[4] == str(os.getpid())


def workers():
    everyone = list(psutil.process_iter(["cmdline", "ppid"]))
    supervisors = {each.pid for each in everyone if _supervises_for_us(each)}
    return [
        each
        for each in everyone
        if each.info["ppid"] in supervisors and each.pid not in supervisors
    ]
