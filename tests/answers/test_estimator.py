"""`reaas.CertifiedClassifier`, in scikit-learn's hands."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

import reaas
from reaas.errors import ReaasError
from tests.answers.conftest import spent
from tests.client.digits import digits
from tests.client.files import read_results

IMAGES, LABELS = digits(slice(500, 650))
QUICK = {"head": "linear", "tradeoff": 0.05}
# The others feed it tables of numbers, which are neither images nor texts.
CHECKS = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
]


@pytest.mark.parametrize("check", CHECKS)
def test_scikit_learns_own_checks(check):
    getattr(estimator_checks, check)("CertifiedClassifier", reaas.CertifiedClassifier())


def test_folds_and_searches_buy_each_images_features_once(client):
    def features_bought():
        return sum(row.queries for row in client.usage(by="kind") if row.kind == "features")

    before, model = features_bought(), reaas.CertifiedClassifier(client=client, options=QUICK)
    assert clone(model).client is client
    assert cross_val_score(model, IMAGES, LABELS, cv=3, error_score="raise").mean() > 0.7
    search = GridSearchCV(model, {"seed": [1, 2]}, cv=2, scoring="accuracy", error_score="raise")
    assert search.fit(IMAGES, LABELS).best_estimator_.score(IMAGES, LABELS) > 0.8
    assert features_bought() - before == len(IMAGES)


def test_it_answers_as_its_saved_and_its_hosted_head_do(client, tmp_path):
    model = reaas.CertifiedClassifier(client=client, unknown=0.02, options=QUICK)
    with pytest.raises(NotFittedError):
        model.predict(IMAGES)
    model.fit(IMAGES, 10 * LABELS)  # so that classes sort otherwise as numbers than as names
    test = np.concatenate([IMAGES[:6], 255 - IMAGES[:1]])
    found, chances, predicted = model.certify(test), model.predict_proba(test), model.predict(test)
    assert [*map(str, predicted[:6])] == found.labels[:6] and (found.radii[:6] > 0).all()
    assert (predicted[6], found[6].label, found[6].declined) == (-1, None, "unknown")
    assert chances.sum(axis=1) == pytest.approx(1)
    assert (model.classes_[chances.argmax(axis=1)] == predicted)[:6].all()
    assert model.publish("fitted").classes == model.head_.classes
    assert client.predict("fitted", test).labels == found.labels
    model.save(tmp_path)
    with pytest.raises(ReaasError, match="exists"):
        model.save(tmp_path)
    reaas.certify(None, test, tmp_path / "again", client=client, head_from=tmp_path)
    radii = [float(row["radius"]) for row in read_results(tmp_path / "again")]
    assert radii == pytest.approx(found.radii, rel=1e-5)
    with pytest.raises(ReaasError, match="does not decode"):
        model.predict([IMAGES[0], b"junk"])


def test_texts_keep_their_labels_type_and_a_word_is_bought_once(client):
    texts, labels = ["good nice film", "bad poor plot"] * 5, ["yes", "no"] * 5
    model = reaas.CertifiedClassifier(certifier="edits", encoder="words", client=client)
    before = spent(client)
    assert model.fit(texts, labels).predict(["good nice", "bad poor", "?"]).tolist() == [
        "yes",
        "no",
        "",
    ]
    assert model.predict_proba(["?"]).tolist() == [[0.5, 0.5]]
    assert clone(model).fit(texts, labels).score(texts, labels) == 1
    assert spent(client) - before == 6
