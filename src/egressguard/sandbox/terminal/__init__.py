"""`run` asks at the terminal, over the command's own screen.

    the user's terminal <-> relay <-> a new pseudo-terminal <-> job: `run` proper, its proxy and the sandbox
                              |                                     |
                          questions <------ the approvals queue <---+

`run` forks as `script` does. The child goes on as it would have, on a terminal of its own (`job`). The parent copies
bytes between the two terminals (`relay`), and watches the queue that the console and `approvals` use (`questions`).
When something waits, it draws a notice on one row, and after Ctrl-] the question (`overlay`). What those cover is put
back from a model of the command's screen (`model`). The answer "permanently" edits a policy file (`permanent`).

The rules:

1. While nothing waits, every byte passes unchanged, both ways.
2. The command has no descriptor of the user's terminal. While the question is open, its output is held and it is sent
   no keys. So it can't draw over the question, or read the answer.
3. An answer is two keys, Ctrl-] and a letter, and each must arrive by itself (`keys`). Nothing in a paste counts, nor
   in a reply that the command has made the terminal send. Any other letter closes the question.
4. An answer is for the question that is on the screen, and closes it. The next one needs Ctrl-] again.
5. What the command wrote is shown with its control characters as escapes.
6. If the relay ends, so does the job.
"""

import os
import stat
import sys
from contextlib import suppress


def can_ask() -> bool:
    """Not in a pipeline, where another program, such as a pager, may be reading the terminal."""
    try:
        modes = [os.fstat(stream).st_mode for stream in (1, 2)]
    except OSError:  # it is closed
        return False
    if any(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes) or os.environ.get("TERM") == "dumb":
        return False
    return is_in_foreground(0)


def confirm(question: str) -> bool:
    """Ask on a plain line, which is possible until the command has the terminal."""
    print(f"egressguard: {question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def is_in_foreground(terminal: int) -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(terminal) == os.getpgrp()
    return False
