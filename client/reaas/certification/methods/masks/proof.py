"""From the votes of an image's views to its answer.

Both proofs rest on one fact: a view that hides a sticker is the same with and without it. Each
function takes the votes so far. It gives the verdict that all the votes would give, or else the
views that it still needs, the most telling first.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, zip_longest

from reaas.certification.methods.masks.grid import View


@dataclass(frozen=True)
class Vote:
    label: int
    lead: float  # over the next class, less what rounding could take from it

    @property
    def is_clear(self) -> bool:
        return self.lead > 0


@dataclass(frozen=True)
class Verdict:
    label: int | None
    is_certified: bool = False


Votes = Mapping[View, Vote]


def by_masks(votes: Votes, masks: int) -> Verdict | list[View]:
    """The class of all the views, or none (McCoyd et al., 2020).

    With a sticker, the view that hides it still votes for that class, so no other gets them all.
    """
    if votes and not _are_unanimous(votes):
        return Verdict(None)
    return _missing(votes, _singles(masks)) or Verdict(votes[0, 0].label, is_certified=True)


def by_double_masks(votes: Votes, masks: int) -> Verdict | list[View]:
    """PatchCleanser's two rounds (Xiang et al., 2022), certified if all pairs agree.

    The answer is that of the first dissenter from the single masks' majority whose class holds
    under every second mask, or else the majority's. Say that all pairs vote y, and that mask m
    hides a sticker. Every view with m still votes y. So no dissenter holds another class, as it
    is paired with m; and if the majority is not y, then m is a dissenter that holds.
    """
    if missing := _missing(votes, _singles(masks)):
        return missing
    first = [votes[view] for view in _singles(masks)]
    majority = commonest(first)
    if dissenters := [mask for mask in range(masks) if first[mask].label != majority]:
        return _second_round(votes, first, dissenters) or Verdict(majority)
    if not _are_unanimous(votes):
        return Verdict(majority)
    pairs = sorted(
        combinations(range(masks), 2), key=lambda pair: first[pair[0]].lead + first[pair[1]].lead
    )
    return _missing(votes, pairs) or Verdict(majority, is_certified=True)


def _second_round(votes: Votes, first: list[Vote], dissenters: list[int]) -> Verdict | list[View]:
    """An empty list if no dissenter holds."""
    needs: list[list[View]] = []
    for mask in dissenters:
        label = first[mask].label
        # The mask that is surest of another class is the likeliest to refute this one.
        others = sorted(range(len(first)), key=lambda m: (first[m].label == label, -first[m].lead))
        views = [(min(mask, other), max(mask, other)) for other in others]
        if any(votes[view].label != label for view in views if view in votes):
            continue
        if missing := _missing(votes, views):
            needs.append(missing)
        elif needs:
            break  # it holds, but an earlier one may hold too
        else:
            return Verdict(label)
    return [*dict.fromkeys(view for turn in zip_longest(*needs) for view in turn if view)]


def commonest(votes: Iterable[Vote]) -> int:
    """A tie goes to the first class."""
    counts = Counter(vote.label for vote in votes)
    return max(sorted(counts), key=counts.__getitem__)


def strongest_dissent(votes: Votes, label: int | None) -> View | None:
    """The view that is surest of another class than `label`, or than the commonest."""
    usual = commonest(votes.values()) if label is None else label
    others = [view for view, vote in votes.items() if vote.label != usual]
    return max(others, key=lambda view: (view[0] == view[1], votes[view].lead), default=None)


def _are_unanimous(votes: Votes) -> bool:
    labels = {vote.label for vote in votes.values()}
    return len(labels) == 1 and all(vote.is_clear for vote in votes.values())


def _singles(masks: int) -> list[View]:
    return [(mask, mask) for mask in range(masks)]


def _missing(votes: Votes, views: Iterable[View]) -> list[View]:
    return [view for view in views if view not in votes]
