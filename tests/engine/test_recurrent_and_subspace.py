import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sktangent.engine import (
    Affine,
    Convolution,
    Ramp,
    Recurrent,
    SiLU,
    Softmax,
    Subspace,
    Tanh,
    Tied,
)
from sktangent.testing import check_layer

sizes = st.integers(1, 4)
quick = settings(max_examples=15, deadline=None, derandomize=True)


@quick
@given(sizes, sizes, sizes, st.integers(0, 2), st.booleans())
def test_a_recurrence_has_all_six_operations(length, c, m, kind, return_sequences):
    cell = [
        None,
        [Affine(3), SiLU(), Affine(m), Softmax()],
        [Affine(2), Tanh(), Tied(c + m, 0), Subspace(Affine(m), pattern=[True, 0])],
    ][kind]
    check_layer(Recurrent(m, cell, return_sequences), (length, c))


def test_the_default_cell_starts_with_a_long_memory():
    layer, rng = Recurrent(16), np.random.default_rng(0)
    theta, x = layer.initial_parameters((100, 1), rng), rng.standard_normal((8, 100, 1))
    slopes = np.abs(layer.adjoint(theta, x, rng.standard_normal((8, 16))))
    assert 0.01 < slopes[:, :10].mean() / slopes[:, -10:].mean() < 2


@quick
@given(sizes, sizes, st.integers(0, 99), st.booleans())
def test_a_subspace_holds_and_shares_as_its_pattern_says(d, m, seed, has_origin):
    rng = np.random.default_rng(seed)
    numbers, mask = 7 * rng.integers(-1, 3, (d, m)), rng.random(m) < 0.5
    origin = [has_origin * rng.standard_normal(shape) for shape in [(d, m), m]]
    layer = Subspace(Affine(m), origin if has_origin else None, [numbers, mask])
    check_layer(layer, (d,))
    shapes = layer.parameter_shapes((d,))
    assert tuple(a.shape for a in layer.initial_parameters((d,), rng)) == shapes
    matrix, bias = layer.expand([rng.standard_normal(s) for s in shapes], (d,))
    moves = (matrix - origin[0]).ravel()
    is_shared = numbers.ravel()[:, None] == numbers.ravel()
    assert_array_equal(np.isclose(moves[:, None], moves), is_shared)
    assert_array_equal(matrix == origin[0], numbers < 0)
    assert_array_equal(bias == origin[1], ~mask)


def test_a_banded_pattern_is_a_convolution():
    lag = np.arange(6)[:, None] - np.arange(4)
    banded = Subspace(Affine(4), pattern=[np.where(lag < 3, lag, -1), 0])
    draw = np.random.default_rng(0).standard_normal
    x, kernel, bias = draw((5, 6)), draw(3), draw(1)
    expected = Convolution(1, 3).value([kernel[:, None, None], bias], x[..., None])
    assert_allclose(banded.value([kernel, bias], x), expected[..., 0])


def test_a_kink_inside_is_reported():
    kinked = Recurrent(2, [Affine(2), Ramp()])
    assert Recurrent(2).is_smooth
    assert not Subspace(kinked, pattern=[True, True]).is_smooth


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Recurrent(0), (5, 1), "n_units=0"),
        (lambda: Recurrent(2, Tanh()), (5, 1), "cell=Tanh"),
        (lambda: Recurrent(2), (5,), r"shape \(5,\). Put a Reshape"),
        (lambda: Recurrent(2, [Affine(3)]), (5, 1), r"\(3,\), but n_units=2"),
        (lambda: Subspace(Affine(2)), (3,), "an origin or a pattern"),
        (lambda: Subspace(Tied(2, 0), pattern=[True]), (3,), "owns all"),
        (lambda: Subspace(Affine(2), pattern=[0.5, True]), (3,), "booleans or"),
        (lambda: Subspace(Affine(2), [np.nan, 0]), (3,), "finite numbers"),
        (lambda: Subspace(Affine(2), pattern=[True]), (3,), "one array for each"),
        (lambda: Subspace(Affine(2), [np.eye(2), [0, 0]]), (3,), r"\(2, 2\).*\(3, 2\)"),
    ],
    ids=str.split("units cell flat size bare tied floats nan count shape"),
)
def test_bad_arguments_are_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make().output_shape(shape)
