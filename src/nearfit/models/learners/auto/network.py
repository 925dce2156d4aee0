"""Small neural networks: smooth where trees are stepped, so their errors differ."""

from dataclasses import dataclass

import numpy as np

from nearfit.models.learners.auto.traits import Scaler
from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import importing

_NETWORKS, _WIDTHS = 3, (128, 64)
_EPOCHS, _AVERAGED_EPOCHS = 24, 10
_ROWS_AN_EPOCH = 50_000


@dataclass(frozen=True, eq=False)
class Networks:
    """Each network is its layers; a layer's last row is its bias. Outputs stay in low to high."""

    scaler: Scaler
    layers: tuple[tuple[Floats, ...], ...]
    low: float
    high: float

    @classmethod
    def fit(cls, X: Floats, y: Floats, seed: int) -> "Networks":
        with importing:
            from sklearn.neural_network import MLPRegressor

        scaler, random = Scaler.of(X), np.random.default_rng(seed)
        inputs = scaler.squashed(X).astype(np.float32)
        target = ((y - y.mean()) / y.std()).astype(np.float32)
        networks = []
        for state in random.integers(2**31, size=_NETWORKS):
            network = MLPRegressor(
                hidden_layer_sizes=_WIDTHS, batch_size=256, alpha=0.02, random_state=int(state)
            )
            path = []
            for _ in range(_EPOCHS):
                rows = random.permutation(len(y))[:_ROWS_AN_EPOCH]
                network.partial_fit(inputs[rows], target[rows])
                pairs = zip(network.coefs_, network.intercepts_, strict=True)
                path.append([np.vstack(pair) for pair in pairs])
            # The mean of the last steps lies nearer the optimum than any one of them.
            last = zip(*path[-_AVERAGED_EPOCHS:], strict=True)
            *hidden, output = (np.mean(layer, axis=0, dtype=float) for layer in last)
            output = output * y.std()
            output[-1] += y.mean()
            networks.append((*hidden, output))
        return cls(scaler, tuple(networks), float(y.min()), float(y.max()))

    def predict(self, X: Floats) -> Floats:
        inputs, total = self.scaler.squashed(X), np.zeros(len(X))
        for *hidden, output in self.layers:
            signal = inputs
            for layer in hidden:
                signal = np.maximum(signal @ layer[:-1] + layer[-1], 0)
            total += signal @ output[:-1, 0] + output[-1, 0]
        return np.clip(total / len(self.layers), self.low, self.high)
