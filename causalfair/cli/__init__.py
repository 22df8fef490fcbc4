"""The command line."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from causalfair.cli.arguments import UsageError, as_flags, parser

_INTERRUPTED = 130  # as shells report Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Gives 0 if it ran, 1 if a limit that the user set is passed, and else 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            options = parser().parse_args(arguments)
        finally:
            _show(sys.stdout, "")  # flushes --help
        return _run(options)
    except KeyboardInterrupt:
        _say("Interrupted.")
        return _INTERRUPTED
    except (UsageError, OSError) as error:
        _say(" ".join(str(error).split()))
    except Exception as error:  # left to Python, the status would be 1 and read as a finding
        _say(f"{type(error).__name__}: {' '.join(str(error).split())}")
    return 2


def _run(options: Namespace) -> int:
    # Imported only now, so that --help and a slip in the flags need not wait for the libraries.
    from causalfair.cli.commands import run_audit, run_check
    from causalfair.cli.demo import run_demo
    from causalfair.inputs import errors
    from causalfair.report.document import printable

    command = {"audit": run_audit, "check": run_check, "demo": run_demo}[options.command]
    try:
        with errors.collected_warnings() as caught:
            text, status = command(options)
    except (errors.InputError, errors.InputTypeError, errors.ConvergenceError, OSError) as error:
        _say(printable(as_flags(str(error))))
        return 2
    except (Exception, SystemExit) as error:  # a user's model may raise anything
        _say(printable(as_flags(f"{type(error).__name__}: {error}")))
        return 2
    _show(sys.stdout, f"{text}\n")
    for message in dict.fromkeys(caught):
        _say(f"warning: {printable(as_flags(message))}")
    return status


def _say(message: str) -> None:
    """Write a line to standard error. If that fails too, only the exit status is left."""
    with suppress(OSError):
        _show(sys.stderr, f"causalfair: {message}\n")


def _show(stream: TextIO, text: str) -> None:
    """Write and flush. A reader such as `head` may leave early, which is no fault."""
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "w") as nowhere:  # Python flushes once more as it exits
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
