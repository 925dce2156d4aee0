import gc
import json
import os
import sys

import pytest

# Test workers already fill the cores; BLAS threads on top of them only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("MPLBACKEND", "Agg")
# A worker holds a million long-lived objects, which each full collection would walk again.
gc.set_threshold(50_000, 20, 50)


class CommandLine:
    """Runs nearfit in this process and checks its exit status."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments, status=0):
        from nearfit.cli import main

        found = main([str(argument) for argument in arguments])
        printed = self.capsys.readouterr()
        assert found == status, printed.err
        return printed

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out, parse_constant=pytest.fail)

    def refused(self, *arguments):
        printed = self(*arguments, status=2)
        assert not printed.out
        return printed.err


@pytest.fixture(autouse=sys.version_info >= (3, 15), scope="session")
def _without_nutpie():
    from nearfit.numerics.sampling import car_sampler

    car_sampler._sampler = lambda: pytest.skip("nutpie has no wheel for this Python")


@pytest.fixture
def run(capsys):
    return CommandLine(capsys)


@pytest.fixture
def few_refits(monkeypatch):
    """Intervals widen by one held-out area and period, for tests that do not judge them."""
    from nearfit.resampling import away, widening

    monkeypatch.setattr(widening, "area_folds", lambda sample: away.area_folds(sample)[:1])
    monkeypatch.setattr(widening, "later_folds", lambda sample: away.later_folds(sample)[-1:])
