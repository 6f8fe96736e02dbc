"""Heads: the small classifiers that a client trains on features, and their certifiers."""

from reaas.certification.heads.head import Certificates, Head, load_head
from reaas.certification.heads.training import check_pair, train_head

__all__ = ["Certificates", "Head", "check_pair", "load_head", "train_head"]
