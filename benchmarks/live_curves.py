"""What live curves take from a training of a minute, on a real kernel.

Wall time on a shared machine drifts by more than 2%, so this also counts directly what drawing
can cost the loop: time on the training thread, and CPU time of the thread that shows the images.
"""

import json
import os

from harness import main

CELL = """
import json, time, mlflow, paddle
from mlflow_paddle_autolog.training.observers.live_curves import LiveCurvesView as LiveView

spent = []
def counted(method, clock):
    def call(*args):
        began = clock()
        method(*args)
        spent.append(clock() - began)
    return call
LiveView._show = counted(LiveView._show, time.perf_counter)
LiveView._finish = counted(LiveView._finish, time.perf_counter)
LiveView._work = counted(LiveView._work, time.thread_time)

def train(work):
    x, began, step = paddle.rand([work, work]), time.perf_counter(), 0
    with mlflow.paddle.Tracker(live_curves=True, silent=True) as tracker:
        while time.perf_counter() - began < 60:
            paddle.matmul(x, x)
            tracker.log({"loss": 1 / (step + 1), "acc": step % 7}, step)
            step += 1
            if step % 2000 == 0:
                tracker.log_eval({"loss": 1 / step})
    return 2 * step, time.perf_counter() - began

results = []
for work in (512, 96):
    spent.clear()
    results.append([*train(work), sum(spent)])
print(json.dumps(results))
"""


def report():
    import nbclient
    import nbformat

    os.environ["MLFLOW_PADDLE_OFFLINE"] = "1"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    nbclient.NotebookClient(notebook, kernel_name="python3", timeout=600).execute()
    for points, seconds, spent in json.loads(notebook.cells[0].outputs[-1].text):
        print(f"{points:>9,} points: drawing took {spent / seconds:.1%} of the training's time")


main(globals())
