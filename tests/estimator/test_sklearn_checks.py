import pytest
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import FLAT, SHORT, UNHELPED

from sktangent import (
    AutoencoderDetector,
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    TangentMLPRegressor,
    TiedAutoencoder,
)

# Each is smaller than its default only to be quick; the regressors take both solvers.
ESTIMATORS = [
    TangentMLPRegressor((8,), max_iter=40),
    TangentMLPRegressor((8,), alpha=1e-4, learning_rate_init=0.03, max_iter=15),
    TangentMLPClassifier((16,), learning_rate_init=0.03, max_iter=20),
    TiedAutoencoder((8, 2), max_iter=5),
    ManifoldTangentClassifier(
        TiedAutoencoder((8,), contraction=0.01, max_iter=5),
        TangentMLPClassifier((16,), alpha=1e-3, learning_rate_init=0.03, max_iter=20),
    ),
    TiedAutoencoder((8, 2), max_iter=2, missing="mask", corruption=0.1),
    AutoencoderDetector(TiedAutoencoder((8, 1), alpha=1e-4, max_iter=2)),
]
pytestmark = pytest.mark.filterwarnings(SHORT, FLAT, UNHELPED)


# Some checks regress on the labels of blobs, of which one lies in another's blob.
@pytest.mark.filterwarnings("ignore:The fit set aside")
@pytest.mark.filterwarnings("ignore:false_alarm_rate=0.05 needs")
@pytest.mark.filterwarnings("ignore:y holds only -1 and 1")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_column_names(estimator):
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


# These checks fit on a DataFrame and transform an array, and the other way round.
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS[1:4], ids=lambda e: type(e).__name__)
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_output_names_and_containers(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)
