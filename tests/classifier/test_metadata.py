"""CalibratedClassifier among scikit-learn's other tools, and with classes that go missing."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import calibre
from calibre import CalibratedClassifier

from ..oracles import close

X, Y = load_iris(return_X_y=True)
W = 1.5 + np.arange(150) % 3


@pytest.mark.parametrize("estimator", [GaussianNB(), RandomForestClassifier(25, random_state=0)])
def test_the_default_is_no_worse_than_scikit_learns(estimator):
    train, test, y, labels = train_test_split(
        *load_digits(return_X_y=True), train_size=0.5, random_state=0
    )
    ours, theirs = (
        calibre.log_loss(labels, kind(estimator).fit(train, y).predict_proba(test))
        for kind in (CalibratedClassifier, CalibratedClassifierCV)
    )
    assert ours <= theirs


def test_fit_parameters_are_cut_down_to_each_fold():
    seen = []

    class Watched(GaussianNB):
        def fit(self, X, y, offset=None, eval_set=None):
            seen.append((len(X), len(offset), len(eval_set[0][0])))
            return super().fit(X, y)

    CalibratedClassifier(Watched(), cv=2).fit(X, Y, offset=W, eval_set=[(X[:9], Y[:9])])
    assert seen == [(150, 150, 9), (75, 75, 9), (75, 75, 9)]


def test_weights_reach_a_pipeline_under_metadata_routing():
    plain = make_pipeline(StandardScaler(), GaussianNB())
    expected = CalibratedClassifier(plain).fit(X, Y, W).predict_proba(X)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            GaussianNB().set_fit_request(sample_weight=True),
        )
        close(CalibratedClassifier(routed).fit(X, Y, W).predict_proba(X), expected)
        unasked = CalibratedClassifier(GaussianNB()).fit(X, Y, W)
    close(unasked.estimator_.theta_, GaussianNB().fit(X, Y, W).theta_)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_an_inner_search(routing):
    with config_context(enable_metadata_routing=routing):
        inner = GaussianNB()
        if routing:
            inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(inner, {"var_smoothing": [1e-9]}, cv=GroupKFold(2))
        model = CalibratedClassifier(search).fit(
            X, Y, calibre.sampling_weights(W), np.arange(150) % 10
        )
    close(model.estimator_.best_estimator_.theta_, GaussianNB().fit(X, Y, W).theta_)


def test_a_users_calibrator_gets_the_logits_that_it_asks_for():
    class Mine(calibre.BaseCalibrator):
        def __init__(self, input="logit"):
            self.input = input

        def fit(self, X, y):
            self.lowest_ = X.min()
            return self

        def transform(self, X):
            return 1 / (1 + np.exp(-X))

    assert CalibratedClassifier(GaussianNB(), Mine()).fit(X, Y == 1).calibrator_.lowest_ < 0


@pytest.mark.parametrize("case", ["one group", "frozen", "frozen, two classes"])
def test_a_class_that_the_calibrator_cannot_see_keeps_its_share(case):
    y = Y // 2 * 2 if "two" in case else Y
    fitted = LogisticRegression(max_iter=500).fit(X, y)
    with pytest.warns(UserWarning, match="uncalibrated share|held out with none left"):
        if case == "one group":
            groups = np.where(y == 2, 10, np.arange(150) % 10)
            model = CalibratedClassifier(fitted).fit(X, y, groups=groups)
        else:
            model = CalibratedClassifier(FrozenEstimator(fitted)).fit(X[y < 2], y[y < 2])
    close(model.predict_proba(X)[:, -1], fitted.predict_proba(X)[:, -1])
    assert np.mean(model.predict(X) == y) > 0.9
