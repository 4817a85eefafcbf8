"""Python scripts as processes of their own, without the seconds that importing torch takes."""

import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import torch

# Torch survives a fork neither on macOS nor once it has used a GPU.
_CAN_FORK = sys.platform == "linux" and not torch.cuda.is_available()


@contextmanager
def started(script, *arguments, **environment):
    """Like `python -c`. Yields a function that waits, and gives all it printed and its status.

    The script inherits this process's modules, so it can't show what a fresh one would import.
    """
    arguments, environment = list(map(str, arguments)), os.environ | environment
    with tempfile.TemporaryFile() as output:
        if _CAN_FORK:
            process = _Fork(target=_as_main, args=(script, arguments, environment, output))
            process.start()
        else:
            command = [sys.executable, "-c", script, *arguments]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

        def finish():
            status = process.wait(400)
            output.seek(0)
            return output.read().decode(), status

        try:
            yield finish
        finally:
            process.kill()
            process.wait(None)


if _CAN_FORK:

    class _Fork(multiprocessing.get_context("fork").Process):
        def wait(self, seconds):
            self.join(seconds)
            assert self.exitcode is not None, f"still running after {seconds} seconds"
            return self.exitcode


def _as_main(script, arguments, environment, output):
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(output.fileno(), number)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), "utf-8", write_through=True)
        for number in (1, 2)
    )
    sys.argv = ["-c", *arguments]
    exec(script, {"__name__": "__main__"})
