"""Each quick way to evaluate terms against the plain one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from causalfair.inputs.kinds import describe_column
from causalfair.mechanisms.regression.basis import Basis, Factor
from causalfair.mechanisms.regression.likelihood import Likelihood, LikelihoodFit

N = 800
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.lognormal(size=N), RNG.integers(3, size=N), RNG.integers(4, size=N)])
PAY, JOB, TOWN = map(Factor, range(3))


class Logit(Likelihood):
    y = RNG.random(N) < special.expit(np.sin(X[:, 0]) + (X[:, 1] == 1))

    def slopes(self, eta):
        return self.y * eta[0] - np.logaddexp(0, eta[0]), self.y - special.expit(eta)


@pytest.fixture(scope="module")
def basis():
    labels = (pd.Series(codes).map("level {}".format) for codes in X.T[1:])
    columns = enumerate([pd.Series(X[:, 0]), *labels])
    return Basis([describe_column(name, values, np.zeros(N)) for name, values in columns], X)


def test_a_predictor_is_the_design_times_its_coefficients(basis):
    terms = [(), *basis.main_terms(), *basis.spline(0, 3), (PAY, JOB), (JOB, TOWN, PAY)]
    columns = basis.evaluator(X)
    design = np.hstack([columns(term) for term in terms])
    coefficients = np.random.default_rng(1).normal(size=design.shape[1])
    found = basis.predictor(terms, coefficients, X, columns)
    np.testing.assert_allclose(found, design @ coefficients, atol=1e-12)


def test_offers_that_share_terms_gain_as_much_as_when_screened_alone(basis):
    fit = LikelihoodFit(Logit(), basis, X, np.ones(N), {"location": ((), *basis.main_terms())})
    offers = [*(tuple(basis.spline(0, size)) for size in (2, 5, 1)), ((PAY, JOB),)]
    alone = [fit.screen("location", [offer])[0] for offer in offers]
    assert len(set(alone)) == len(offers)
    np.testing.assert_allclose(fit.screen("location", offers), alone)
