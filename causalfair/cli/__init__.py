"""The command line."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TextIO

from causalfair.cli.arguments import UsageError, parser
from causalfair.cli.wording import as_flags


def main(arguments: Sequence[str] | None = None) -> int:
    """0 when the command ran, 1 when a limit that the user set is passed, 2 when it could not."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parser().parse_args(arguments)
    except UsageError as error:
        _show(sys.stderr, f"causalfair: {' '.join(str(error).split())}\n")
        return 2
    finally:
        _show(sys.stdout, "")  # flushes --help
    return _run(options)


def _run(options: Namespace) -> int:
    # Imported only now, so that --help and a slip in the flags need not wait for the libraries.
    from causalfair.cli.commands import run_audit, run_check
    from causalfair.cli.demo import run_demo
    from causalfair.inputs import errors
    from causalfair.report.document import printable

    def say(message: str) -> None:
        _show(sys.stderr, f"causalfair: {printable(as_flags(message))}\n")

    command = {"audit": run_audit, "check": run_check, "demo": run_demo}[options.command]
    try:
        with errors.collected_warnings() as caught:
            text, status = command(options)
        _show(sys.stdout, f"{text}\n")
    except (errors.InputError, errors.InputTypeError, errors.ConvergenceError, OSError) as error:
        say(str(error))
        return 2
    except Exception as error:  # a user's model may raise anything, and 1 would read as a finding
        say(f"{type(error).__name__}: {error}")
        return 2
    for message in dict.fromkeys(caught):
        say(f"warning: {message}")
    return status


def _show(stream: TextIO, text: str) -> None:
    """A reader such as `head` may leave early. That is no fault, and changes no exit status."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:  # Python flushes once more as it exits
            os.dup2(nowhere.fileno(), stream.fileno())
