"""The `reaas` command. Each command imports what it needs, so that --help answers at once."""

import io
import sys

import typer

from reaas.certification.threads import own_the_process
from reaas.cli import account, certify, classifiers, compare, jobs, stress, train, verify
from reaas.errors import ReaasError
from reaas.progress import printable

app = typer.Typer(
    help="Features and certified radii from REaaS. Reads REAAS_URL and REAAS_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(certify.certify)
app.command()(train.train)
app.command()(stress.stress)
app.command()(compare.compare)
app.add_typer(classifiers.app, name="classifiers")
app.command()(classifiers.predict)
app.command()(classifiers.check)
app.command()(jobs.features)
app.command()(verify.verify)
app.command()(certify.seaas)
app.add_typer(jobs.app, name="jobs")
app.command()(account.encoders)
app.command()(account.synonyms)
app.command()(account.usage)

_CERTIFY_EXTRA = ("safetensors", "torch")


def main() -> None:
    own_the_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash an ASCII locale
    try:
        app(prog_name="reaas")
    except ModuleNotFoundError as error:
        if error.name not in _CERTIFY_EXTRA:
            raise
        sys.exit(f"error: this needs {error.name}; install the client with its `certify` extra")
    except ReaasError as error:
        sys.exit(f"error: {printable(str(error))}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {printable(place + (error.strerror or str(error)))}")
