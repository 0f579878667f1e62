"""Seeded random graphs on readings far from zero: large offsets, tiny spreads, thresholds and sentinels."""

from dataclasses import dataclass

import numpy as np

from service.ir.types import Activation, Padding
from tests.random_graphs import RandomGraph

FEEDS = 4
# A spread of zero is a constant column, which Keras's Normalization divides by this.
LEAST_SPREAD = 1e-7


@dataclass(frozen=True)
class Case:
    """A model's bytes, and inputs near the constants that it holds."""

    model: bytes
    feeds: list


class Readings(RandomGraph):
    """Each channel of the input has a mean and a spread, which the graph's constants are made to suit."""

    def __init__(self, seed):
        super().__init__(seed)
        self.count = count = self.between(2, 6)
        self.shape = self.among([(8, count), (1, 8, count), (1, 4, 4, count)])
        far = self.random.random(count) < 0.5
        sizes = np.where(far, 10 ** self.random.uniform(0, 5, count), self.random.random(count))
        self.mean = np.float32(sizes * self.random.choice([-1, 1], count))
        self.spread = sizes * 10 ** self.random.uniform(np.where(far, -5, -1), 0) * (self.random.random(count) > 0.1)
        self.landmarks = []

    def feed(self):
        readings = self.random.normal(self.mean, self.spread, self.shape)
        if self.landmarks:
            at, width = np.array(self.landmarks)[self.random.integers(len(self.landmarks), size=self.shape)].T
            readings = at.T + width.T * self.random.choice([0, 0, -1, 1, -0.5, 0.5, -2, 2], self.shape)
        return [readings.astype(np.float32)]

    def landmark(self):
        """A place where a function does something else, and how far around it."""
        at = self.among([-999, -9999, 255, 60, 1e6, self.random.normal(0, 3), self.random.normal(0, 100)])
        self.landmarks.append((np.float32(at), np.float32(self.among([0.5, 0.01, 1e-4, 0.4 * abs(at)]))))
        return self.landmarks[-1]

    def moved(self, x):
        """The same tensor, or one that has been through a reshape."""
        return self.reshape(x, [1, -1, *x.shape[-(x.rank // 2) :]]) if self.chance(0.15) else x

    def normalized(self, x):
        spread = np.maximum(self.spread, LEAST_SPREAD)
        x = self.moved(self.sub(x, self.mean) if self.chance() else self.add(x, -self.mean))
        how = self.among("mul div twice weights later")
        if how == "weights":
            return self.layer(x, 1 / spread)
        if how == "later":
            return self.mul(self.layer(x, spread.min() / spread), 1 / spread.min())
        if how == "twice":
            return self.mul(self.mul(x, spread**-0.5), spread**-0.5)
        return self.mul(x, 1 / spread) if how == "mul" else self.div(x, spread)

    def layer(self, x, gains=1):
        """A layer whose weights for each input channel are multiplied by `gains`. It keeps the number of channels."""
        bias = self.weights(self.count) if np.ndim(gains) == 0 else np.zeros(self.count)
        numbers = self.random.standard_normal((self.count, self.count)) * gains / self.count**0.5
        if x.rank == 4 and self.chance():
            return self.conv_2d(x, numbers[:, None, None], bias, padding=self.among(Padding))
        return self.fully_connected(x, numbers, bias, keep_num_dims=True)

    def exact_layer(self, x):
        """A layer that passes its input on without rounding it."""
        if x.rank == 4:
            return self.depthwise_conv_2d(x, np.ones((1, 1, 1, self.count)), np.zeros(self.count))
        return self.fully_connected(x, np.eye(self.count), None, keep_num_dims=True)

    def activated(self, x):
        return self.among(
            [
                lambda: x,
                lambda: self.relu(x),
                lambda: self.maximum(x, self.mul(x, 0.2)),
                lambda: self.mul(self.mul(x, self.relu6(self.add(x, 3.0))), 1 / 6),
                lambda: self.div(1.0, self.add(self.exp(self.neg(x)), 1.0)),
            ]
        )()

    def with_an_exception(self, x):
        """A usual function of `x`, except near one place."""
        usual, (at, width) = self.activated(x), self.landmark()
        distance = self.abs(self.sub(x, at))
        how = self.among("sentinel window bump bell threshold")
        if how == "sentinel":
            return self.select_v2(self.less(distance, width), self.among([0.0, -1.0]), usual)
        if how == "window":
            below = self.select_v2(self.less_equal(x, at + width), 0.0, usual)
            return self.select_v2(self.greater_equal(x, at), below, usual)
        if how == "bump":
            return self.add(usual, self.sub(width, distance, fused_activation_function=Activation.RELU))
        if how == "bell":
            return self.add(usual, self.exp(self.mul(self.square(distance), -1 / width**2)))
        return self.minimum(usual, abs(at))


def random_readings(seed):
    g = Readings(seed)
    x = g.input(*g.shape)
    if g.chance(0.3):
        y = g.with_an_exception(x)
        return Case(g.file(y), [g.feed() for _ in range(FEEDS)])
    if g.chance(0.05):
        g.mean[:], g.spread[:] = g.mean[0], 1
        return Case(g.file(g.softmax(x, beta=g.among([0.3, 0.5, 1.7]))), [g.feed() for _ in range(FEEDS)])
    y = g.normalized(g.exact_layer(x) if g.chance(0.2) else x)
    for _ in range(g.between(0, 3)):
        y = g.among(
            [
                g.layer,
                g.layer,
                g.activated,
                lambda y: g.add(y, g.weights(g.count)),
                lambda y: g.mul(y, g.weights(g.count)),
            ]
        )(g.moved(y))
    return Case(g.file(y), [g.feed() for _ in range(FEEDS)])
