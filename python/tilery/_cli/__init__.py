"""The `tilery` command. Each subcommand has a module of its own."""

import sys

import typer

from tilery._cli import attention, bench, explain, gemm, grouped, info, precompile, selftest, tune
from tilery._cli.output import EXIT_FAILED, EXIT_REFUSED
from tilery._errors import Error, InvalidArgument, OutOfMemory, Unavailable

app = typer.Typer(
    help="Run, check and time Tilery's kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(gemm.gemm)
app.command()(grouped.grouped)
app.command()(attention.attention)
app.command()(bench.bench)
app.add_typer(explain.app, name="explain")
app.command()(tune.tune)
app.command()(precompile.precompile)
app.command()(selftest.selftest)
app.command()(info.info)


def main(arguments: list[str] | None = None) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="tilery")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_REFUSED if isinstance(error, (InvalidArgument, OutOfMemory, Unavailable)) else EXIT_FAILED)
