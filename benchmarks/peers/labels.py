"""Peers for few labels: augmentation in PyTorch, shifted copies, DTW and MiniRocket."""

from itertools import combinations

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktangent import engine


def _torch_twin(model):
    """Return an untrained network with the layers of a fitted classifier."""
    from torch import nn

    layers, channels = [], 1
    for layer in model.input_layers:
        if isinstance(layer, engine.Convolution):
            padding = tuple(side // 2 for side in np.broadcast_to(layer.size, 2))
            size = layer.n_filters, layer.size, layer.stride, padding
            layers.append(nn.Conv2d(channels, *size))
            channels = layer.n_filters
        elif isinstance(layer, engine.AveragePooling):
            layers.append(nn.AvgPool2d(layer.size, ceil_mode=True))
        elif isinstance(layer, engine.SiLU):
            layers.append(nn.SiLU())
    layers.append(nn.Flatten())
    for width in model.hidden_layer_sizes_:
        layers += [nn.LazyLinear(width), nn.SiLU()]
    return nn.Sequential(*layers, nn.LazyLinear(len(model.classes_)))


def torch_augmented(model, shape, X, y, X_test, seed):
    """Train a classifier's twin on random affine maps, for as many steps; predict."""
    import torch
    from torch.nn import functional

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    images, tests = (
        torch.tensor(rows, dtype=torch.float32).reshape(-1, 1, *shape) / X.std()
        for rows in (X, X_test)
    )
    network, labels = _torch_twin(model), torch.tensor(y)
    network(images[:1])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    epochs = [
        torch.randperm(len(X)).split(model.batch_size_) for _ in range(model.max_iter_)
    ]
    batches = [rows for epoch in epochs for rows in epoch]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
    # Up to about 14° of rotation or shear, 25% of scale, and 3 pixels in 28 of shift.
    reach = torch.tensor([0.25, 0.25, 0.2])
    for rows in batches:
        maps = torch.eye(2, 3) + reach * (2 * torch.rand(len(rows), 2, 3) - 1)
        grid = functional.affine_grid(maps, (len(rows), 1, *shape), False)
        moved = functional.grid_sample(images[rows], grid, align_corners=False)
        optimizer.zero_grad()
        functional.cross_entropy(network(moved), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return torch.cat([network(some).argmax(1) for some in tests.split(256)]).numpy()


def shifted_copies(signals, y, share):
    """Return nine copies of signals (n, length, channels), shifted up to a share."""
    length = signals.shape[1]
    shifts = np.linspace(-share * length, share * length, 9).round().astype(int)
    copies = [signals.take(np.arange(length) - s, 1, mode="clip") for s in shifts]
    return np.vstack(copies).reshape(9 * len(y), -1), np.tile(y, 9)


def nearest_by_dtw(signals, y, tests, share):
    """Predict by the nearest signal, with warps of up to a share of the length."""
    length = signals.shape[1]
    band = round(share * length)
    known, asked = (a.transpose(1, 2, 0).astype("f4") for a in (signals, tests))
    above = {-1: np.float32(0)}
    for i in range(length):
        row = {}
        for j in range(max(i - band, 0), min(i + band + 1, length)):
            cost = ((asked[i][:, :, None] - known[j][:, None]) ** 2).sum(axis=0)
            best = np.minimum(above.get(j - 1, np.inf), above.get(j, np.inf))
            row[j] = cost + np.minimum(best, row.get(j - 1, np.inf))
        above = row
    return y[above[length - 1].argmin(axis=1)]


def mini_rocket(signals, y, tests, seed):
    """Predict by our NumPy version of MiniRocket (Dempster, Schmidt and Webb)."""
    rng, n = np.random.default_rng(seed), len(y)
    both = np.vstack([signals, tests]).astype("f4")
    _, length, channels = both.shape
    dilations = np.unique(np.geomspace(1, (length - 1) / 8, 32).astype(int))
    n_biases, features = 10_000 // (84 * len(dilations)), []
    for dilation in dilations:
        padded = np.pad(both, [(0, 0), (4 * dilation,) * 2, (0, 0)])
        taps = [padded[:, tap * dilation :][:, :length] for tap in range(9)]
        total = sum(taps)
        for count, (a, b, c) in enumerate(combinations(taps, 3)):
            mixed = rng.permutation(channels)[: rng.integers(channels) + 1]
            found = (3 * (a + b + c) - total)[:, :, mixed].sum(axis=2)
            biases = np.quantile(found[rng.integers(n)], rng.random(n_biases))
            if count % 2:
                found = found[:, 4 * dilation : length - 4 * dilation]
            features += [(found > bias).mean(axis=1) for bias in biases.astype("f4")]
    features = np.transpose(features)
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    return ridge.fit(features[:n], y).predict(features[n:])
