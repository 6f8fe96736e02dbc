"""`reaas-server signing`."""

import typer

from service.commands.database import transaction

signing = typer.Typer(help="The keys that sign certificates.", no_args_is_help=True)


@signing.command()
def rotate() -> None:
    """Sign with a new key from now on. Certificates signed earlier stay valid."""
    from db.catalog.signing import rotate_key

    with transaction() as connection:
        key_id = rotate_key(connection)
    print(key_id)


@signing.command("list")
def list_keys() -> None:
    """List the public keys, the one that signs first."""
    from db.catalog.signing import public_keys
    from reaas.cli.tables import print_listing

    with transaction() as connection:
        keys = public_keys(connection)
    rows = [(key.id, key.created_at, key is keys[0]) for key in keys]
    print_listing(["id", "created (UTC)", "signs"], rows)
