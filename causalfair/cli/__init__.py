"""The command line."""

import io
import sys
from collections.abc import Sequence

from causalfair.cli.arguments import parser
from causalfair.cli.commands import run_audit, run_check
from causalfair.cli.demo import run_demo
from causalfair.cli.wording import as_flags
from causalfair.inputs.errors import (
    ConvergenceError,
    InputError,
    InputTypeError,
    collected_warnings,
)
from causalfair.report.document import printable


def main(arguments: Sequence[str] | None = None) -> int:
    """0 when the command ran, 1 when a limit that the user set is passed, 2 when it could not."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parser().parse_args(arguments)
        with collected_warnings() as caught:
            status = {"audit": run_audit, "check": run_check, "demo": run_demo}[options.command](
                options
            )
    except (InputError, InputTypeError, ConvergenceError, OSError) as error:
        _say(str(error))
        return 2
    except Exception as error:  # a user's model may raise anything, and 1 would read as a finding
        _say(f"{type(error).__name__}: {error}")
        return 2
    for message in dict.fromkeys(caught):
        _say(f"warning: {message}")
    return status


def _say(message: str) -> None:
    print(f"causalfair: {printable(as_flags(message))}", file=sys.stderr)
