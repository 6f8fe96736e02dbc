import numpy as np

from benchmarks.gpu import checks, difference
from kinds.registry import KINDS


def test_the_check_of_a_device_covers_every_kind_of_job():
    assert {check.kind for check in checks(2)} == KINDS.keys()


def test_one_wrong_failed_or_missing_answer_is_no_agreement():
    wanted = np.array([[3.0, 4.0], [30.0, 40.0]])
    assert difference(wanted, np.array([[3.0, 5.0], [30.0, 40.0]])) == 0.2
    for found in None, wanted[:1], np.array([[3.0, 4.0], [np.nan, 40.0]]):
        assert not difference(wanted, found) <= 1
