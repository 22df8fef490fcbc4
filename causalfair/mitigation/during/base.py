"""What the methods that train their own model share."""

import pandas as pd
from scipy.special import expit

from causalfair._utils.arrays import Floats
from causalfair.mitigation.base import Classifier
from causalfair.mitigation.during.logistic import Logistic
from causalfair.mitigation.encoding import FeatureEncoder
from causalfair.mitigation.limits import check_width


class EncodedClassifier(Classifier):
    """A model on standardised numbers and one-hot labels. By default it is linear."""

    use_sensitive: bool = False

    def _reads_sensitive(self) -> bool:
        return bool(self.use_sensitive)

    def _inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._features(X)

    def _learn_matrix(self, X: pd.DataFrame) -> Floats:
        self.encoder_ = FeatureEncoder().fit(self._inputs(X))
        check_width(self.encoder_)
        return self._matrix(X)

    def _matrix(self, X: pd.DataFrame) -> Floats:
        return self.encoder_.transform(self._inputs(X))

    def _keep(self, problem: Logistic, point: Floats) -> None:
        self.coef_, self.intercept_ = problem.weights(point)

    def _logits(self, X: pd.DataFrame) -> Floats:
        logits: Floats = self._matrix(X) @ self.coef_[0] + self.intercept_[0]
        return logits

    def _probability(self, X: pd.DataFrame) -> Floats:
        probability: Floats = expit(self._logits(X))
        return probability
