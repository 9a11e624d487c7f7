import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import relative_error
from surrogate.test_runs import LINE, NEW, fit, quick, wave

from sktangent._surrogate._recipes._network import NetworkRecipe
from sktangent._surrogate._recipes._recipe import Stage


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_member_that_breaks_down_at_the_end_keeps_its_earlier_fit(
    monkeypatch, is_silent
):
    fitted = NetworkRecipe.fitted

    def fragile(self, task, starts):
        if task.stage is Stage.FOLD:
            return fitted(self, task, starts)
        if is_silent and task.stage is Stage.FINAL:
            return self._untrained(task)
        raise FloatingPointError

    monkeypatch.setattr(NetworkRecipe, "fitted", fragile)
    model = fit(quick(1), LINE, wave(LINE), -7 * np.sin(7 * LINE))
    assert relative_error(model, NEW, wave(NEW)) < 0.1
    cold = model.predict(NEW)
    fit(model.set_params(warm_start=True), LINE, wave(LINE), -7 * np.sin(7 * LINE))
    assert_array_equal(model.predict(NEW), cold)
