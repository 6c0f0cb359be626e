"""Runtimes abort on some models, and some run only under an emulator. So they answer from a process that restarts."""

import atexit
import os
import pickle
import subprocess
import sys

_children = {}


class RefusedError(Exception):
    """The runtime would not load or run the model, or crashed on it."""


def ask(python, module, *arguments):
    """The answer of a module that calls `serve`, in the interpreter that the command `python` starts."""
    if (command := (*python, "-m", module)) not in _children:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        _children[command] = subprocess.Popen(command, cwd=os.path.join(os.path.dirname(__file__), "../.."), **pipes)
    child = _children[command]
    pickle.dump(arguments, child.stdin)
    child.stdin.flush()
    try:
        answer = pickle.load(child.stdout)
    except EOFError:
        _children.pop(command).communicate()
        raise RefusedError(f"it crashed with status {child.returncode}") from None
    if isinstance(answer, str):
        raise RefusedError(answer)
    return answer


@atexit.register
def _stop():
    while _children:
        _children.popitem()[1].communicate()


def serve(answer, refusals):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the runtimes print
    while sys.stdin.buffer.peek(1):
        try:
            result = answer(*pickle.load(sys.stdin.buffer))
        except refusals as error:
            result = str(error)
        pickle.dump(result, answers)
        answers.flush()
