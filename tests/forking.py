"""Python scripts as processes of their own, without the seconds that importing torch takes."""

import io
import multiprocessing
import os
import sys
import tempfile
from contextlib import contextmanager

# Torch survives a fork neither on macOS nor once it has taken a gradient. So the scripts are forks
# of a server that has only imported it.
_PROCESSES = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_PROCESSES.set_forkserver_preload(
    ["cutline.cli", "cutline.training.run", "transformers.models.dinov2.modeling_dinov2"]
)


@contextmanager
def started(script, *arguments, **environment):
    """Like `python -c`. Yields a function that waits, and gives all it printed and its status.

    The script finds modules imported, so it can't show what a fresh process would import.
    """
    with tempfile.NamedTemporaryFile() as output:
        given = script, list(map(str, arguments)), os.environ | environment, output.name
        (process := _PROCESSES.Process(target=_as_main, args=given)).start()

        def finish():
            process.join(400)
            assert process.exitcode is not None, "it is still running"
            return output.read().decode(), process.exitcode

        try:
            yield finish
        finally:
            process.kill()
            process.join()


def _as_main(script, arguments, environment, output):
    os.environ.clear()
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), number)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), "utf-8", write_through=True)
        for number in (1, 2)
    )
    sys.argv = ["-c", *arguments]
    exec(script, {"__name__": "__main__"})
