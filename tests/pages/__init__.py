import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{who}" for who in ("admin", "classifiers", "customer", "newcomer", "trainer"))
)
