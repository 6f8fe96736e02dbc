"""The client of REaaS, a robust encoder as a service."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from reaas.certification.methods.bounds.head import load_head as load_head
    from reaas.certification.methods.bounds.training import train_head as train_head
    from reaas.certification.pipeline import certify as certify
    from reaas.errors import ReaasError as ReaasError
    from reaas.errors import RequirementMissed as RequirementMissed
    from reaas.estimator import CertifiedClassifier as CertifiedClassifier
    from reaas.sdk.client import Client as Client
    from reaas.sdk.jobs import Job as Job
    from reaas.sdk.signatures import verify_certificate as verify_certificate
    from reaas.sdk.signatures import verify_webhook as verify_webhook

# Imported on first use, so that nobody pays for torch or pydantic without needing them.
_MODULES = {
    "CertifiedClassifier": "reaas.estimator",
    "Client": "reaas.sdk.client",
    "Job": "reaas.sdk.jobs",
    "ReaasError": "reaas.errors",
    "RequirementMissed": "reaas.errors",
    "certify": "reaas.certification.pipeline",
    "load_head": "reaas.certification.methods.bounds.head",
    "train_head": "reaas.certification.methods.bounds.training",
    "verify_certificate": "reaas.sdk.signatures",
    "verify_webhook": "reaas.sdk.signatures",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reaas' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
