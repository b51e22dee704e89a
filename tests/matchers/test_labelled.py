import pytest

from latentmatch import matchers, priors


@pytest.mark.parametrize("shares", [[30, 70], [-0.5, 0.5], [0.5, float("nan")]])
def test_shares_must_be_fractions_of_the_rows(shares):
    with pytest.raises(ValueError, match="shares must be"):
        matchers.LabelRegularized("mmd", priors.Mixture(2, 2), shares)
