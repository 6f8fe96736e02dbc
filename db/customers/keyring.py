"""Keys taken together: which made which, and which would be left without the others."""

from collections import defaultdict
from collections.abc import Iterable

from db.customers.accounts import has_ended
from db.rows import KeyRow


class Keyring:
    """The keys that one person may manage, and the one that they hold, if any."""

    def __init__(self, keys: Iterable[KeyRow], held_id: str | None) -> None:
        self.by_id = {key.id: key for key in keys}
        self.held = self.by_id.get(held_id or "")
        self._made: dict[str | None, list[KeyRow]] = defaultdict(list)
        for key in self.by_id.values():
            self._made[key.made_by].append(key)

    def offspring(self, key: KeyRow) -> list[KeyRow]:
        """The working keys made with this one, or with those. The held key's line is spared."""
        line = [key]
        for maker in line:  # which grows
            line += [made for made in self._made[maker.id] if made != self.held]
        return [made for made in line[1:] if not has_ended(made)]

    def is_last(self, key: KeyRow, *ending_too: KeyRow) -> bool:
        """Whether its account would have no key left that works as long."""
        gone = {key.id, *(other.id for other in ending_too)}
        return not any(
            other.account == key.account and other.id not in gone and _lasts_as_long(other, key)
            for other in self.by_id.values()
        )


def _lasts_as_long(key: KeyRow, other: KeyRow) -> bool:
    if has_ended(key):
        return False
    return key.expires_at is None or bool(other.expires_at and key.expires_at >= other.expires_at)
