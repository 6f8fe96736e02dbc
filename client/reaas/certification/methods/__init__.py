"""How a head and the service together give a radius. Each method is one package here.

A package has its `Options` in `__init__.py`, which `--help` imports, and its `METHOD` in
`method.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from reaas.certification.options import MethodOptions

if TYPE_CHECKING:
    from reaas.certification.method import Method

# Those that `reaas certify` offers. An encoder's default is the first that suits it.
# Without --radius, `--encoder auto` tries the very first alone, so that no other adds to its bill.
PACKAGES = ("bounds", "noise", "edits", "masks", "partitions")


def declared_options() -> list[type[MethodOptions]]:
    return [import_module(f"{__name__}.{package}").Options for package in PACKAGES]


def certifier_names() -> list[str]:
    return [name for options in declared_options() for name in options.names]


def offered_methods() -> "list[type[Method]]":
    return [import_module(f"{__name__}.{package}.method").METHOD for package in PACKAGES]


def method_of(certifier: str) -> "type[Method]":
    """The one that runs a head with this `certifier`."""
    return next(method for method in offered_methods() if certifier in method.declared.names)
