"""What people want an autoencoder for: PCA's floor, anomalies, gaps and noise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import SHORT, small

from sktangent import (
    ReconstructionDisplay,
    TiedAutoencoder,
    convolutional_layers,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)


def error(model, X):
    return np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)


def helix(n, seed=0):
    rng = np.random.default_rng(seed)
    t = rng.uniform(-2.5, 2.5, n)
    return np.c_[np.cos(t), np.sin(t), t / 2, np.sin(2 * t)] + rng.normal(
        0, 0.02, (n, 4)
    )


def with_gaps(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def masking(**parameters):
    return small(TiedAutoencoder, missing="mask", **parameters)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("table", "n"), [("breast_cancer", 200), ("wine", 25)])
def test_a_raw_table_is_reconstructed_as_well_as_by_pca(table, n, dtype):
    X = getattr(datasets, f"load_{table}")().data
    X, new = np.split(np.random.default_rng(0).permutation(X), [n])
    model = TiedAutoencoder(random_state=0).fit(X.astype(dtype))
    assert error(model, new) < 1.05 * error(PCA(8).fit(X), new)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.sampled_from(["silu", "relu", "softplus", "identity"]),
    st.integers(1, 12),
    st.integers(0, 99),
)
def test_with_few_rows_any_shape_of_network_is_pca(sizes, activation, d, seed):
    rng = np.random.default_rng(seed)
    X, new = np.split(rng.normal(5, 1, (40, d)) * 10 ** rng.uniform(-1, 2, d), [14])
    model = TiedAutoencoder(sizes, activation, random_state=0).fit(X)
    pca = PCA(min(d, *sizes)).fit(X)
    assert_allclose(error(model, new), error(pca, new), 0.01, 1e-12 * X.var())


def test_a_model_that_stayed_at_pca_can_learn_more():
    X = helix(300)
    model = TiedAutoencoder((32, 1), random_state=0).fit(X[:10])
    before = model.score(X)
    assert model.set_params(warm_start=True).fit(X).score(X) > before / 2


def test_rows_off_a_curve_score_lowest_where_pca_cannot_tell():
    X, new = helix(300), helix(100, 1)
    model = TiedAutoencoder((32, 2), random_state=0).fit(X)
    assert error(model, new) < 0.2 * error(PCA(2).fit(X), new)
    rows = np.vstack([new, np.random.default_rng(0).permuted(new, axis=0)])
    scores = model.score_samples(rows)
    assert_allclose(scores, -np.mean((model.predict(rows) - rows) ** 2, axis=1))
    assert roc_auc_score(np.arange(200) < 100, scores) > 0.95


def test_scores_of_a_model_that_copies_come_with_a_warning():
    model = TiedAutoencoder((128, 8), random_state=0).fit(X := helix(30))
    with pytest.warns(UserWarning, match="8 units for 4 columns"):
        model.score_samples(X)


def test_the_display_names_the_spoiled_column_of_the_spoiled_row():
    plt = pytest.importorskip("matplotlib.pyplot")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1)) + rng.normal(0, 0.05, (60, 6))
    X = pd.DataFrame(X * [1, 9, 1, 99, 1, 1], columns=["a", "b", "$c_$", "d", "e", "f"])
    model = make_pipeline(StandardScaler(), masking(hidden_layer_sizes=(4, 1))).fit(X)
    X.iloc[7, 2] += 3
    X.iloc[7, 0] = np.nan
    display = ReconstructionDisplay.from_estimator(model, X)
    display.figure_.canvas.draw()
    assert display.row_ == 7
    assert display.ax_.get_yticklabels()[-1].get_text() == "$c_$"
    widths = np.array([bar.get_width() for bar in display.ax_.patches])
    assert_allclose(-np.mean(widths**2), model.score_samples(X)[7])
    plt.close(display.figure_)


def test_the_loss_and_the_scores_leave_out_the_gaps():
    X = with_gaps(helix(60))
    model = masking(standardize=False, learning_rate_init=1e-15).fit(X)
    model._filler["network_weight"][:] = 0  # As it was in training.
    squares = (model.predict(X) - X) ** 2
    assert_allclose(model.loss_terms_["value"][-1], np.nansum(squares) / 2 / 60)
    assert_allclose(model.score(X), -np.nanmean(squares))
    assert_allclose(model.score_samples(X), -np.nanmean(squares, axis=1))


@pytest.mark.parametrize("name", ["helix", "wine"])
def test_imputation_beats_the_nearest_neighbours(name):
    X = helix(400) if name == "helix" else datasets.load_wine().data
    holed, unit = with_gaps(X), X.std(axis=0)
    ours = masking().fit(holed).impute(holed) / unit
    theirs = KNNImputer().fit_transform(holed / unit)
    assert np.mean((ours - X / unit) ** 2) < np.mean((theirs - X / unit) ** 2)


def test_a_wide_table_of_low_rank_is_recovered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 130))
    holed = with_gaps(X, 0.1)
    assert np.abs(masking().fit(holed).impute(holed) - X).mean() < 0.01


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(1, 5), st.floats(0, 0.9), st.booleans())
def test_each_row_is_filled_alone_and_keeps_its_known_cells(n, d, share, is_single):
    X = np.random.default_rng(n).integers(0, 3, (n + 1, d)) * 0.1
    X = np.vstack([X[:1], with_gaps(X[1:], share)]).astype("f" if is_single else "d")
    model, before = masking().fit(X), X.copy()
    filled = model.impute(X)
    assert_array_equal(X, before)
    assert filled.dtype == X.dtype and np.isfinite(filled).all()
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert_allclose(
        np.vstack([model.impute(row[None]) for row in X]), filled, atol=1e-6
    )
    assert_array_equal(model.transform(X), model.transform(filled))
    assert_array_equal(pickle.loads(pickle.dumps(model)).impute(X), filled)


def test_a_frame_comes_back_with_its_labels_and_types():
    X = pd.DataFrame(with_gaps(helix(30)), np.arange(30)[::-1], list("abcd"))
    X = X.astype({"a": "float32", "b": "Float64"}).assign(whole=np.arange(30))
    X["c"] = X["c"].astype(object).where(X["c"].notna(), pd.NA)
    filled = masking().fit(X).impute(X)
    assert filled.index.equals(X.index) and filled.columns.equals(X.columns)
    assert (filled["a"].dtype, filled["whole"].dtype) == (np.float32, X["whole"].dtype)
    assert filled.notna().all(axis=None) and X.isna().any(axis=None)
    for name, known in X.items():
        assert list(filled[name][known.notna()]) == list(known.dropna())


def test_other_containers_are_filled_alike():
    X = with_gaps(helix(30))
    model = masking().fit(X)
    expected = model.impute(X)
    assert_array_equal(model.impute(sparse.csr_array(X)), expected)
    assert_array_equal(model.impute(np.ma.masked_invalid(X)), expected)
    frame = pl.DataFrame(X).fill_nan(None)
    assert_allclose(masking().fit(frame).impute(frame).to_numpy(), expected)


def test_nothing_known():
    X = pd.DataFrame(helix(200), columns=list("abcd"))
    X.iloc[3] = np.nan
    model = masking().fit(X)
    assert_allclose(model.impute(X).iloc[3], X.mean())
    assert model.score_samples(X)[3] == 0
    with pytest.raises(ValueError, match="no known cell in column 'b'"):
        masking().fit(X.assign(b=np.nan))


def test_a_stream_learns_to_fill_from_all_its_batches():
    X = helix(400)
    model, holed, errors = masking(), with_gaps(X), []
    for batch in np.split(holed, 20):
        errors.append(np.mean((model.partial_fit(batch).impute(holed) - X) ** 2))
    assert errors[-1] < 0.8 * errors[0]


def test_bad_input_is_named():
    X = helix(20)
    with pytest.raises(ValueError, match=r"NaN, first in row 0.*missing='mask'"):
        small(TiedAutoencoder).fit(X).impute(X * [1, np.nan, 1, 1])
    with pytest.raises(ValueError, match="infinity, first in row 0, column 1"):
        masking().fit(X * [1, np.inf, 1, 1])
    for name, value in [("missing", "drop"), ("corruption", -1)]:
        with pytest.raises(ValueError, match=f"{name}={value!r} is not valid"):
            TiedAutoencoder(**{name: value}).fit(X)


def test_corruption_has_its_deviation_and_spares_the_targets():
    # A code as wide as the rows stays a copy, so the loss is the noise itself.
    X = 50 * helix(14)
    models = (TiedAutoencoder((4,), corruption=0.3, random_state=s) for s in range(100))
    losses = [model.fit(X).loss_terms_["value"][0] for model in models]
    assert_allclose(np.mean(losses), 4 * 0.3**2 / 2, rtol=0.07)


def test_corruption_teaches_to_remove_noise():
    X, clean = helix(300), helix(200, 1)
    model = TiedAutoencoder((32, 4), corruption=0.3, random_state=0).fit(X)
    noisy = clean + np.random.default_rng(2).normal(0, 0.25, clean.shape)
    assert np.mean((model.predict(noisy) - clean) ** 2) < 0.6 * 0.25**2


def test_a_convolutional_encoder_learns_with_its_tied_decoder():
    X = datasets.load_digits().data[:100]
    model = small(TiedAutoencoder, hidden_layer_sizes=(8,), max_iter=15)
    model.set_params(input_layers=convolutional_layers((8, 8))).fit(X)
    assert_allclose(model.inverse_transform(model.transform(X)), model.predict(X))
    assert -model.score(X) < 0.9 * X.var()


@pytest.mark.parametrize("make", [make_pipeline, make_tangent_pipeline])
def test_a_pipeline_predicts_in_scaled_units_and_inverts_to_raw_ones(make):
    X = datasets.load_wine().data[:14]
    model = make(StandardScaler(), TiedAutoencoder((16, 3), random_state=0)).fit(X)
    linear = make_pipeline(StandardScaler(), PCA(3)).fit(X)
    raw = model.inverse_transform(model.transform(X))
    assert_allclose(raw, linear.inverse_transform(linear.transform(X)), rtol=1e-2)
    assert_allclose(model.predict(X), model[0].transform(raw), atol=1e-12)


def curved(n, seed=0):
    rng = np.random.default_rng(seed)
    t = rng.uniform(-1, 1, (n, 1))
    return np.c_[t, t**2, np.sin(3 * t), np.cos(4 * t)] + rng.normal(0, 0.01, (n, 4))


@pytest.mark.filterwarnings("ignore:The fit set aside row 0,")
@pytest.mark.parametrize("size", [6, 1e3, 1e9])
def test_one_wild_row_does_not_turn_the_model_into_pca(size):
    rows, new = curved(400), curved(200, seed=1)
    linear = PCA(1).fit(rows)
    rows[0, 1] += size
    model = TiedAutoencoder((32, 1), random_state=0).fit(rows)
    of_pca = np.mean((linear.inverse_transform(linear.transform(new)) - new) ** 2)
    assert -model.score(new) < of_pca / 4
    new[0, 2] += size
    assert model.score_samples(new).argmin() == 0


def test_a_wild_cell_is_named_and_spoils_no_fill():
    rows = curved(300)
    holed = np.where(np.random.default_rng(1).random(rows.shape) < 0.1, np.nan, rows)
    model = TiedAutoencoder((8, 1), missing="mask", max_iter=10, random_state=0)
    clean = np.abs(model.fit(holed).impute(holed) - rows)[1:].mean()
    holed[0, 2] = -999
    with pytest.warns(UserWarning, match="set aside row 0,.*column 2"):
        model.fit(holed)
    assert np.abs(model.impute(holed) - rows)[1:].mean() < 1.5 * clean


@pytest.mark.parametrize(("dtype", "cell"), [("f4", 3e38), ("f8", -1e308)])
def test_a_row_that_overflows_is_the_least_ordinary(dtype, cell):
    rows = (curved(100) / 100).astype(dtype)
    model = small(TiedAutoencoder, hidden_layer_sizes=(8, 2)).fit(rows)
    rows[0, 1] = cell
    scores = model.score_samples(rows)
    assert scores[0] < scores[1:].min()


def test_a_code_as_wide_as_the_rank_gets_a_warning():
    rows = np.c_[curved(100), np.eye(3)[np.arange(100) % 3]]
    model = TiedAutoencoder((16, 6), random_state=0).fit(rows)
    with pytest.warns(UserWarning, match="6 units for 7 columns.*round-off"):
        model.score_samples(rows)


def test_fills_stay_within_their_columns():
    rows = curved(200)
    rows[:, 3] = 100 / (1 + np.exp(-9 * rows[:, 0]))
    holed = np.where(np.random.default_rng(0).random(rows.shape) < 0.3, np.nan, rows)
    filled = small(TiedAutoencoder, missing="mask").fit(holed).impute(holed)
    assert_array_equal(filled.min(axis=0), np.nanmin(holed, axis=0))
    assert_array_equal(filled.max(axis=0), np.nanmax(holed, axis=0))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_known_integers_keep_every_digit(library):
    stamps = [None, *range(2**61, 2**61 + 49)]
    frame = pd.DataFrame(curved(50), columns=list("abcd"))
    table = pa.table(frame.assign(at=pd.array(stamps, "Int64")))
    if library != "pyarrow":
        table = table.to_pandas() if library == "pandas" else pl.from_arrow(table)
    filled = small(TiedAutoencoder, missing="mask").fit(table).impute(table)
    first, *rest = pa.table(filled)["at"].to_pylist()
    assert rest == stamps[1:]
    assert stamps[1] <= first <= stamps[-1]


def test_a_rare_group_that_the_code_has_room_for_is_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 6))
    X += 0.05 * rng.normal(size=(600, 6))
    X[:5, 5] += 60
    model = TiedAutoencoder((16, 3), max_iter=20, random_state=0).fit(X)
    assert -model.score(X) < 0.05**2


@pytest.mark.parametrize("d", [2, 4, 8, 9])
def test_the_default_code_is_narrower_than_the_table(d):
    X = np.random.default_rng(0).normal(size=(12, d))
    assert TiedAutoencoder().fit_transform(X).shape == (12, d - 1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_direction_that_never_varied_is_not_copied(rank, method):
    X = 5.0 + np.outer(np.arange(30.0) * rank, [0, 0, 0, 0, 1, 1])
    model = getattr(TiedAutoencoder((16, 3), random_state=0), method)(X)
    scores = model.score_samples(np.vstack([X[:9], X[0] + np.eye(6)[:4]]))
    assert_allclose(scores, [0] * 9 + [-1 / 6] * 4, atol=1e-3)


def test_a_fill_leaves_the_range_as_far_as_the_known_cells_do():
    rng = np.random.default_rng(0)
    X = np.outer(rng.uniform(size=300), [1, 2, 3]) + rng.normal(0, 0.003, (300, 3))
    rows = np.array([[1.5, 3, np.nan], [np.nan, -2, -3], [0.9, 0.1, np.nan]])
    filled = masking(hidden_layer_sizes=(8, 1)).fit(X).impute(rows)
    assert_allclose([filled[0, 2], filled[1, 0]], [4.5, -1], rtol=0.15)
    assert X[:, 2].min() <= filled[2, 2] <= X[:, 2].max()


@pytest.mark.parametrize(("size", "n_passes"), [(64, 30), (200, 1), (1, 1)])
def test_a_stream_of_a_raw_table_comes_near_pca(size, n_passes):
    X = datasets.load_breast_cancer().data[:400]
    model = TiedAutoencoder((32, 4), random_state=0)
    for start in [*range(0, len(X), size)] * n_passes:
        model.partial_fit(X[start : start + size])
    assert error(model, X) < 2 * error(PCA(4).fit(X), X)


def test_a_stream_goes_on_alike_after_storage_and_passes_pca_on_a_curve():
    X = helix(300)
    model = TiedAutoencoder((32, 2), random_state=0).partial_fit(X).partial_fit(X)
    twin = pickle.loads(pickle.dumps(model))
    for _ in range(100):
        model.partial_fit(X), twin.partial_fit(X)
    assert_array_equal(model.predict(X), twin.predict(X))
    assert error(model, X) < 0.7 * error(PCA(2).fit(X), X)


def test_a_swiss_roll_gets_a_long_run_and_noise_stays_at_pca():
    X, new = np.split(datasets.make_swiss_roll(1500, noise=0.1, random_state=0)[0], 2)
    model = TiedAutoencoder((64, 2), random_state=0).fit(X)
    assert error(model, new) < 0.3 * error(PCA(2).fit(X), new)
    tried = model.cv_results_
    assert tried["description"][0] == "PCA" and tried["weight"][0] == 0
    assert (
        tried["mean_test_score"] @ tried["weight"] > tried["mean_test_score"][:3].max()
    )
    noise = np.random.default_rng(0).normal(size=(100, 12))
    assert model.fit(noise).cv_results_["weight"][0] == 1


def test_units_that_pca_had_no_use_for_learn_from_later_rows():
    X = np.random.default_rng(0).normal(size=(200, 3)) @ np.eye(3, 5)
    model = TiedAutoencoder((16, 3), warm_start=True, random_state=0)
    model.fit(X * np.eye(5)[0]).set_params(learning_rate_init=0.01).fit(X)
    assert error(model, X) < 0.1 * X.var()


@pytest.mark.parametrize("seed", [0, 3])
def test_a_small_gain_is_not_bought_with_rare_rows(seed):
    X, new = train_test_split(
        datasets.load_breast_cancer().data, test_size=0.2, random_state=seed
    )
    model = TiedAutoencoder(random_state=seed).fit(X)
    assert error(model, new) < 1.05 * error(PCA(8).fit(X), new)


@pytest.mark.parametrize(("row", "first"), [(3, 50), (120, 50), (120, 1)])
def test_a_stream_survives_a_huge_cell_and_a_first_batch_of_one_row(row, first):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 5)) + rng.normal(
        0, 0.05, (150, 5)
    )
    model, spoiled = TiedAutoencoder((16, 2), random_state=0), X.copy()
    spoiled[row, 0] = 1e9
    with pytest.warns(UserWarning, match="set aside row"):
        for batch in np.split(spoiled, [first, 100]):
            model.partial_fit(batch)
    assert error(model, X) < 3 * error(PCA(2).fit(X), X)
