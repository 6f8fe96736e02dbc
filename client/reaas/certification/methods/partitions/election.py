"""The proof: how many voters may be replaced before another class can win.

Each pair of classes meets in a run-off, where every voter backs the one that it scores higher. The
answer is the class that wins all of its run-offs, and of two that tie the earlier wins. Replacing a
voter takes at most 2 from a lead.
"""

import numpy as np


def elect(scores: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each input the leading class, and its radius. Below 0, that class is no answer.

    Both arrays are inputs x voters x classes. Another training run on a voter's own rows may move
    a score by its `slack`, so a vote that this could turn counts against the leader. A class that
    a voter never met has a score and a slack of exactly 0.
    """
    leaders = _leaders(scores)
    inputs, classes = np.arange(len(scores)), np.arange(scores.shape[2])
    least = (scores - slack)[inputs, :, leaders][..., None]
    leads = _lead(least, scores + slack) - (classes < leaders[:, None])
    # Poison may bring a new class, with a name that comes first.
    leads[inputs, leaders] = _lead(least, np.zeros_like(least))[:, 0] - 1
    return leaders, leads.min(axis=1) // 2


def _leaders(scores: np.ndarray) -> np.ndarray:
    """A knockout. If one class wins all of its run-offs, it is the last one standing."""
    leaders, held = np.zeros(len(scores), int), scores[..., 0].copy()
    for challenger in range(1, scores.shape[2]):
        wins = _lead(scores[..., challenger], held) > 0
        leaders[wins], held[wins] = challenger, scores[wins, :, challenger]
    return leaders


def _lead(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """Votes for, less votes against. A score that is not a number counts against."""
    return (own > rival).sum(axis=1) - (~(own >= rival)).sum(axis=1)
