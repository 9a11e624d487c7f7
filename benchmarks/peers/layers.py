"""A convolutional and a recurrent network, and the same in PyTorch."""

import torch
from torch import nn

from sktangent.engine import AveragePooling, Convolution, Recurrent, Reshape, SiLU

N_ROWS, BATCH, HIDDEN, N_CLASSES = 256, 32, 64, 10


class LastState(nn.RNN):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.contiguous(memory_format=torch.channels_last)


def convolutional():
    """Return the width of a row, our layers, and PyTorch's variants of them."""
    ours, theirs = [Reshape((28, 28, 1))], []
    for before, after, size, stride in [(1, 32, 5, 2), (32, 64, 3, 1)]:
        ours += [Convolution(after, size, stride, size // 2), SiLU(), AveragePooling(2)]
        theirs += [nn.Conv2d(before, after, size, stride, size // 2)]
        theirs += [nn.SiLU(), nn.AvgPool2d(2)]
    first, last = nn.Unflatten(1, (1, 28, 28)), nn.Flatten()
    packed = [first, theirs[0], ChannelsLast(), *theirs[1:], last]
    return 784, ours, [[first, *theirs, last], packed]


def recurrent():
    theirs = [nn.Unflatten(1, (50, 3)), LastState(3, 64, batch_first=True)]
    return 150, [Reshape((50, 3)), Recurrent(64)], [theirs]


def torch_epoch(layers, jvp, X, y, v):
    X, y, v = map(torch.from_numpy, (X, y, v))
    width = nn.Sequential(*layers)(X[:1]).shape[1]
    top = nn.Linear(width, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, N_CLASSES)
    network = nn.Sequential(*layers, *top)
    adam = torch.optim.Adam(network.parameters(), weight_decay=1e-4, fused=True)
    k = v.shape[1]

    def epoch():
        for rows in torch.randperm(N_ROWS).split(BATCH):
            if k:
                z, u = jvp(network, X[rows], v[rows].swapaxes(0, 1))
                loss = nn.functional.cross_entropy(z, y[rows])
                loss = loss + 0.5 * u.square().sum() / BATCH
            else:
                loss = nn.functional.cross_entropy(network(X[rows]), y[rows])
            adam.zero_grad()
            loss.backward()
            adam.step()

    return epoch


def forward_mode(network, x, v):
    rows = x.repeat(len(v), 1)
    z, u = torch.func.jvp(network, (rows,), (v.flatten(0, 1),))
    return z[: len(x)], u


def double_backward(network, x, v):
    """Differentiate the adjoint, with one forward pass for all directions."""
    z = network(x.requires_grad_())
    e = torch.zeros_like(z, requires_grad=True)
    (back,) = torch.autograd.grad(z, x, e, create_graph=True)
    slopes = [torch.autograd.grad(back, e, one, create_graph=True)[0] for one in v]
    return z, torch.cat(slopes)
