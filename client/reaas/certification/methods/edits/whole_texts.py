"""What the guarantee costs: the accuracy of an ordinary head on the features of whole texts."""

import numpy as np

from reaas.certification.methods.edits.corpus import Corpus
from reaas.certification.purchases import Purchases
from reaas.data import Dataset
from reaas.errors import DataError

_TRADEOFF = 0.02  # for accuracy


def sample_of(data: Dataset, corpus: Corpus, count: int, seed: int) -> Dataset:
    """Of the texts that have words."""
    return data.select(np.flatnonzero(corpus.lengths)).sample(count, seed)


def ordinary_accuracy(purchases: Purchases, fitted: Dataset, tested: Dataset) -> float | None:
    """The accuracy on `tested`, or None if no head can be trained."""
    from reaas.certification.methods.bounds.training import train_head

    labels, rows = [], []
    for stage, data in (("Whole training texts", fitted), ("Whole test texts", tested)):
        results = purchases.buy(stage, "features", data)
        if results.features is None:
            return None
        answered = np.isfinite(results.features).all(axis=1)
        rows.append(results.features[answered])
        labels.append(np.array(data.labels)[answered])
    try:
        head = train_head(rows[0], labels[0], head="linear", tradeoff=_TRADEOFF)
    except DataError:  # the comparison is not worth the certificates
        return None
    return float((np.array(head.predict(rows[1])) == labels[1]).sum() / len(tested))
