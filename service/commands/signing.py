"""`reaas-server signing`."""

from contextlib import closing
from typing import Annotated

import typer

from service.commands.database import transaction

signing = typer.Typer(help="The keys that sign certificates.", no_args_is_help=True)


@signing.command()
def rotate() -> None:
    """Sign with a new key from now on. Certificates signed earlier stay valid."""
    from db.catalog.signing import rotate_key
    from service.settings import open_database

    with closing(open_database()) as database, database.erasing() as connection:
        key_id = rotate_key(connection)
    print(key_id)


@signing.command(context_settings={"ignore_unknown_options": True})  # an id may begin with "-"
def revoke(kid: Annotated[str, typer.Argument(help="An id from `signing list`.")]) -> None:
    """Withdraw a leaked key, so that every certificate it signed fails against today's keys."""
    from db.catalog.signing import revoke_key
    from service.settings import open_database

    with closing(open_database()) as database, database.erasing() as connection:
        signer = revoke_key(connection, kid)
    print(f"Revoked {kid}. The key that signs is {signer}. Reviewers must fetch jwks.json again.")


@signing.command("list")
def list_keys() -> None:
    """List the public keys, the one that signs first."""
    from db.catalog.signing import public_keys
    from reaas.cli.tables import print_listing

    with transaction() as connection:
        keys = public_keys(connection)
    rows = [(key.id, key.created_at, key.revoked_at, key is keys[0]) for key in keys]
    print_listing(["id", "created (UTC)", "revoked", "signs"], rows)
