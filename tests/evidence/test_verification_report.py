"""When the report of `reaas verify` names the best encoder."""

from dataclasses import replace

import pytest

from reaas.data import open_dataset
from reaas.verify.audit import Audit, AuditOptions
from reaas.verify.report import write_report
from tests.evidence.conftest import TEST


@pytest.fixture(scope="module")
def audit(client):
    """Real results, with every pair's bounds moved to the given ones."""
    images, encoder = open_dataset(TEST[0][:3]), client.encoder("flat", "image")
    found = client.verify(images, encoder="flat")

    def with_bounds(name, proven, attacked, errors=None):
        bounds = {"radii": [proven] * 2, "attack_radii": [attacked] * 2, "radius": proven}
        values = [own | bounds for own in found.values]
        summary = found.summary | {"acr_cl": proven}
        radii = replace(found, values=values, summary=summary, errors=errors or {})
        return Audit(encoder.model_copy(update={"name": name}), images, radii, None, None, None)

    return with_bounds


@pytest.mark.parametrize(
    ("third", "is_proven"),
    [
        ((0.01, 0.019), True),
        ((0.01, 0.021), False),
        ((0.01, None), False),  # no attack broke it
        ((0.01, 0.019, {0: "unreadable"}), False),  # its mean is over other pairs
    ],
)
def test_a_winner_is_proven_beyond_every_other_s_attack(audit, tmp_path, third, is_proven):
    audits = [audit("weak", 0.001, 0.002), audit("strong", 0.02, 0.03), audit("third", *third)]
    write_report(tmp_path / "report.html", audits, AuditOptions())
    page = (tmp_path / "report.html").read_text()
    assert ("strong is provably the most robust" in page) == is_proven
    assert ("<b>strong.</b> What is proven of it" in page) == is_proven
    assert ("does not show which of 3 encoders" in page) != is_proven
