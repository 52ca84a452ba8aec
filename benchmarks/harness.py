"""Runs each measurement in a process of its own, in a scratch folder."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/support"))
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each measurement would include compiling
_SCRIPT = os.path.abspath(sys.argv[0])


def start(function, *arguments, stock=False):
    """Call a function of the running script in a new interpreter."""
    return subprocess.Popen(
        [sys.executable, _SCRIPT, function.__name__, json.dumps(arguments)],
        env={**os.environ, "MLFLOW_PADDLE_PLUGIN": str(int(not stock))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def result_of(process):
    out, err = process.communicate()
    if process.returncode or "Could not log" in err:
        raise RuntimeError(err[-3000:])
    return json.loads(out.rpartition("RESULT ")[2].splitlines()[0])


def measure(function, *arguments, stock=False):
    return result_of(start(function, *arguments, stock=stock))


def main(namespace):
    if len(sys.argv) > 1:
        print("\nRESULT", json.dumps(namespace[sys.argv[1]](*json.loads(sys.argv[2]))), flush=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MLFLOW_PADDLE_SPOOL_DIR"] = os.path.join(scratch, "spool")
        namespace["report"]()


@contextmanager
def tracking_server():
    """Yields a proxy in front of a real server, which all measurements then log to."""
    from servers import FaultyProxy, MlflowServer

    with MlflowServer(Path.cwd()) as server, FaultyProxy(server.port) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.uri
        yield proxy


def megabytes(kind, pid="self"):
    """A process's memory on Linux: "VmRSS" now, or "VmHWM" at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{kind}:")[2].split()[0]) / 1024


def reset_peak(pid="self"):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return megabytes("VmRSS", pid)
