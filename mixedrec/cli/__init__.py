"""The command line: arguments in, exit status out. Each command imports what it needs when it runs."""

import io
import sys
import warnings
from typing import Any

import click

from mixedrec.cli import models, predictions, questions, raters
from mixedrec.cli.output import note
from mixedrec.errors import MixedrecError


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, a pipe has its own code page and line ends, and click expands 'ratings/*.parquet'.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        return super().main(*args, **{"windows_expand_args": False, **options})

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click exits quietly
        except MemoryError:
            raise _Refusal("Out of memory. Use fewer rows, a simpler model or a larger machine.") from None
        except (MixedrecError, OSError) as error:
            raise _Refusal(str(error)) from None


@click.group("mixedrec", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mixedrec", prog_name="mixedrec")
def main() -> None:
    """Fast, cross-checked mixed models for ratings and experiments."""


for _command in (*models.COMMANDS, *predictions.COMMANDS, *questions.COMMANDS, raters.raters):
    main.add_command(_command)
