"""What a radius means. Each threat has a module here, and its sentences in a template."""

from importlib import import_module

from reaas.certification.threats.threat import Threat as Threat

THREATS: dict[str, Threat] = {
    name: import_module(f"{__name__}.{name}").THREAT
    for name in ("sticker", "l2", "edits", "synonyms", "poison")  # as the console offers them
}
