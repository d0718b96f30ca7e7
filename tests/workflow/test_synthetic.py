import numpy as np
import pytest
import torch
from torch.nn.functional import max_pool2d, max_pool3d

from gaitkernels.data import align, synthetic

# The share of non-zero pixels in a 30-frame clip from each walk of aligned CASIA-A, 64 x 44: over windows of so many
# frames, after 0 to 5 dilations by 3 x 3.
CASIA_A_FULLNESS = {
    1: [0.289, 0.374, 0.446, 0.512, 0.574, 0.633],
    7: [0.400, 0.478, 0.545, 0.606, 0.664, 0.719],
    30: [0.487, 0.560, 0.624, 0.683, 0.738, 0.789],
}


@pytest.mark.parametrize("window", CASIA_A_FULLNESS)
def test_walkers_leave_no_more_background_than_real_ones(window):
    live = torch.from_numpy(synthetic.clips(32, 30) > 0).float()
    live = max_pool3d(live, (window, 1, 1), 1)
    for real in CASIA_A_FULLNESS[window]:
        assert real <= live.mean() <= real + 0.1
        live = max_pool2d(live, 3, 1, 1)


def test_walkers_are_already_aligned():
    frames = synthetic.walk(3, 20)
    assert frames[:, [0, -1]].any(2).all()
    assert np.abs(align(frames).astype(int) - frames).mean() < 0.04 * 255


def test_takes_of_one_subject_look_more_alike_than_other_subjects():
    first, second = (np.array([synthetic.walk(s, 80, seed=seed, size=32).mean(0) for s in range(6)]) for seed in (0, 1))
    assert np.abs(first[:, None] - second).sum((2, 3)).argmin(1).tolist() == list(range(6))


def test_clips_are_seeded_and_cut_to_the_models_width():
    clips = synthetic.clips(2, 3, height=128)
    assert (clips.shape, clips.dtype) == ((2, 3, 128, 88), np.uint8)
    assert np.array_equal(clips, synthetic.clips(2, 3, height=128))
    assert not np.array_equal(clips, synthetic.clips(2, 3, height=128, seed=1))
