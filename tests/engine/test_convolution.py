import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktangent import convolutional_layers
from sktangent.engine import AveragePooling, Convolution, Network
from sktangent.testing import check_layer


@st.composite
def sliding(draw):
    """Draw a state's shape, and a window, strides and padding that suit it."""
    n_axes = draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * n_axes))

    size, stride = each(1, 4), each(1, 5)
    margins = tuple(min(m, k - 1) for m, k in zip(each(0, 3), size, strict=True))
    padding = draw(st.sampled_from(["valid", "same", margins]))
    least = (1,) * n_axes if padding == "same" else size
    sides = np.add(least, each(0, 6)).tolist()
    return (*sides, draw(st.integers(1, 3))), size, stride, padding


def by_loops(x, size, stride, padding, reduce):
    """Apply `reduce` to each window, in which the padding is NaN."""
    if padding == "same":
        totals = [
            max((-(-n // s) - 1) * s + k - n, 0)
            for n, k, s in zip(x.shape, size, stride, strict=False)
        ]
        margins = [(total // 2, total - total // 2) for total in totals]
    else:
        margins = [(m, m) for m in ([0] * len(size) if padding == "valid" else padding)]
    x = np.pad(x, [*margins, (0, 0)], constant_values=np.nan)
    starts = [
        range(0, n - k + 1, s) for n, k, s in zip(x.shape, size, stride, strict=False)
    ]
    found = [
        reduce(x[tuple(slice(i, i + k) for i, k in zip(corner, size, strict=True))])
        for corner in itertools.product(*starts)
    ]
    return np.reshape(found, (*map(len, starts), -1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(sliding())
def test_values_and_adjoints_on_odd_shapes(drawn):
    shape, *window = drawn
    draw = np.random.default_rng(0).standard_normal
    convolution, pooling = Convolution(2, *window), AveragePooling(*window)
    x, theta = draw(shape), [draw(s) for s in convolution.parameter_shapes(shape)]

    def filtered(cells):
        return np.tensordot(np.nan_to_num(cells), theta[0], x.ndim) + theta[1]

    def mean(cells):
        return np.nanmean(cells.reshape(-1, shape[-1]), axis=0)

    for layer, own, reduce in [(convolution, theta, filtered), (pooling, [], mean)]:
        assert_allclose(layer.value(own, x[None])[0], by_loops(x, *window, reduce))
        check_layer(layer, shape)


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Convolution(0, 3), (5, 1), "n_filters=0"),
        (lambda: Convolution(2, 2.5), (5, 1), "size=2.5"),
        (lambda: Convolution(2, 3, 0), (5, 1), "stride=0"),
        (lambda: Convolution(2, 3, padding="full"), (5, 1), "'same', 'valid'"),
        (lambda: Convolution(2, 3), (5,), r"shape \(5,\). Put a Reshape"),
        (lambda: Convolution(2, (3, 3)), (5, 1), "size for 2 axes"),
        (lambda: Convolution(2, 6), (5, 7, 1), r"\(6, 6\).*\(5, 7, 1\)"),
        (lambda: AveragePooling(2, padding=2), (5, 1), "nothing but padding"),
    ],
    ids=str.split("filters size stride padding flat axes large empty"),
)
def test_bad_geometry_is_named(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make().output_shape(shape)


def test_equal_layers_are_equal_and_hash_alike():
    first, second = Convolution(np.int64(2), [3, 2]), Convolution(2, (3, 2))
    assert len({first, second}) == 1
    assert repr(first) == repr(second)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=2), st.integers(1, 3))
def test_the_default_stack_suits_any_shape(sides, channels):
    layers = convolutional_layers(sides, n_channels=channels)
    network = Network(layers, (int(np.prod(sides)) * channels,))
    assert network.shapes[1] == (*sides, channels)
    assert 32 <= np.prod(network.shapes[-1]) <= 1024
