import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitkernels.data import synthetic
from gaitkernels.functional import gait_cycles
from gaitkernels.ops.gait_cycles import width_signal


def bars(widths):
    return (torch.arange(64) < torch.tensor(widths).round()[:, None, None]).expand(-1, 64, -1)


def striding(frames, step, first=5):
    return 25 + 12 * np.cos(2 * np.pi * (np.arange(frames) - first) / step)


def test_width_is_the_span_of_the_legs():
    frames = torch.zeros(2, 9, 12)
    frames[0, :, [2, 8]] = 1
    frames[0, 3] = 1  # an outstretched arm
    assert width_signal(frames).tolist() == [7, 0]


@pytest.mark.parametrize("step", [5, 8, 13, 16])
def test_cycles_join_every_other_maximum(step):
    cycles = gait_cycles(bars(striding(7 * step, step, first=3)))
    assert cycles.dtype == torch.int64
    assert cycles.tolist() == [[3 + 2 * step * i, 3 + 2 * step * (i + 1)] for i in range(3)]


def test_a_smaller_second_step_still_counts():
    widths = striding(100, 14) / 2 + striding(100, 28) / 2
    assert gait_cycles(bars(widths)).tolist() == [[5, 33], [33, 61], [61, 89]]


def test_no_cycle_spans_a_pause():
    widths = np.concatenate([striding(60, 12, first=6), np.full(40, 13), striding(60, 12, first=6)])
    assert gait_cycles(bars(widths)).tolist() == [[6, 30], [30, 54], [106, 130], [130, 154]]


@pytest.mark.parametrize(
    "widths",
    [[20.0], striding(20, 13), np.full(80, 20.0), np.zeros(80), np.linspace(5, 50, 80), 25 + striding(80, 13) / 12],
    ids=["one frame", "short", "still", "black", "approaching", "frontal"],
)
def test_without_a_clear_period_the_cycle_is_the_whole_clip(widths):
    assert gait_cycles(bars(widths)).tolist() == [[0, len(widths)]]


@pytest.mark.parametrize("view", [54, 90, 144])
def test_synthetic_walkers_in_any_dtype_give_their_own_period(view):
    frames = torch.from_numpy(synthetic.walk(2, 100, view=view))
    cycles = gait_cycles(frames)
    assert len(cycles) >= 3
    assert (cycles.diff() - synthetic.Body.of(2).period).abs().max() <= 2
    assert gait_cycles(frames / 255).equal(cycles) and gait_cycles(frames > 127).equal(cycles)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 64), min_size=1, max_size=30), st.integers(1, 6))
def test_ranges_are_always_ordered_and_inside_the_clip(widths, repeats):
    cycles = gait_cycles(bars(widths * repeats))
    edges = [0, *cycles.flatten().tolist(), len(widths) * repeats]
    assert edges == sorted(edges) and len(cycles) and (cycles.diff() > 0).all()


@pytest.mark.parametrize("shape", [(64, 64), (0, 64, 64), (1, 5, 64, 64)])
def test_a_wrong_shape_is_named(shape):
    with pytest.raises(ValueError, match="frames must"):
        gait_cycles(torch.zeros(shape))
