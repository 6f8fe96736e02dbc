"""How a head and the service together give a radius. Importing a certifier loads no torch."""

from reaas.certification.methods.bounds.method import ByBounds
from reaas.certification.methods.certifier import Certifier
from reaas.certification.methods.edits.method import ByEdits
from reaas.certification.methods.noise.method import ByNoise

# Those that `reaas certify` offers. An encoder's default is the first that suits it.
# Without --radius, `--encoder auto` tries the very first alone, so that no other adds to its bill.
CERTIFIERS: list[type[Certifier]] = [ByBounds, ByNoise, ByEdits]
CERTIFIER_NAMES = [name for certifier in CERTIFIERS for name in certifier.names]


def certifier_of(name: str) -> type[Certifier]:
    """The one that runs a head with this `certifier`."""
    return next(certifier for certifier in CERTIFIERS if name in certifier.names)
