"""`reaas-server`. Commands import what they need when they run, so that `--help` is instant."""

import sys
import warnings

import typer

from reaas.certification.threads import own_the_process
from reaas.errors import ReaasError
from reaas.progress import printable
from service.commands import (
    accounts,
    audit,
    certify,
    encoders,
    operations,
    serve,
    training,
)

app = typer.Typer(
    help="Run a robust encoder as a service. Settings are REAAS_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # which would take "[default: 5]" for markup
)
for command in (
    serve.up,
    serve.api,
    serve.worker,
    serve.scheduler,
    serve.migrate,
    operations.backup,
    operations.restore,
    operations.health,
    certify.certify,
    certify.demo,
    training.pretrain,
    training.adapt,
    accounts.usage,
):
    app.command()(command)
app.add_typer(accounts.keys, name="keys")
app.add_typer(accounts.accounts, name="accounts")
app.add_typer(encoders.encoders, name="encoders")
app.add_typer(operations.signing, name="signing")
app.add_typer(operations.blobs, name="blobs")
app.add_typer(audit.audit, name="audit")


@app.callback()
def _before_any_command() -> None:
    from service.supervisor import hold_lifeline

    hold_lifeline()


def main() -> None:
    own_the_process()
    warnings.formatwarning = lambda message, *_, **__: f"{printable(str(message))}\n"
    try:
        app(prog_name="reaas-server")
    except (ReaasError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        from db.database import OUTAGES, cause_of, what_is_down

        if not isinstance(error, OUTAGES):
            raise
        sys.exit(f"Error: the {what_is_down(error)} is unavailable: {cause_of(error)}")
