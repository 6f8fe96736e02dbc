"""What the guarantee costs: the accuracy of an ordinary head on the features of whole texts."""

import numpy as np

from reaas import schemas
from reaas.certification.methods.edits.corpus import Corpus
from reaas.data import Dataset
from reaas.errors import DataError
from reaas.sdk.session import Session

_TRADEOFF = 0.02  # for accuracy


def sample_of(data: Dataset, corpus: Corpus, count: int, seed: int) -> Dataset:
    """Of the texts that have words."""
    return data.select(np.flatnonzero(corpus.lengths)).sample(count, seed)


def ordinary_accuracy(
    session: Session, encoder: schemas.Encoder, fitted: Dataset, tested: Dataset
) -> tuple[float | None, int]:
    """Return the accuracy on `tested`, or None if no head can be trained; and the queries."""
    from reaas.certification.heads import train_head

    labels, rows, queries = [], [], 0
    for stage, data in (("Whole training texts", fitted), ("Whole test texts", tested)):
        results = session.run(stage, "features", data, encoder)
        queries += results.queries
        if results.features is None:
            return None, queries
        answered = np.isfinite(results.features).all(axis=1)
        rows.append(results.features[answered])
        labels.append(np.array(data.labels)[answered])
    try:
        head = train_head(rows[0], labels[0], head="linear", tradeoff=_TRADEOFF)
    except DataError:  # the comparison is not worth the certificates
        return None, queries
    return float((np.array(head.predict(rows[1])) == labels[1]).sum() / len(tested)), queries
