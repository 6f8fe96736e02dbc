"""What a radius means. Each threat has a module here, and a template of its name in the report."""

from reaas.certification.threats.edits import WordEdits
from reaas.certification.threats.l2 import L2
from reaas.certification.threats.synonyms import SynonymSwaps
from reaas.certification.threats.threat import Threat

THREATS: dict[str, Threat] = {it.name: it for it in (L2(), SynonymSwaps(), WordEdits())}
