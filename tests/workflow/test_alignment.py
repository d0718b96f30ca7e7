import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gaitkernels.data import align, open_dataset
from tests.workflow.trees import raw_frames, write_images


def by_definition(frame, size):
    if frame.sum() <= 10_000:
        return []
    rows = [index for index, row in enumerate(frame) if row.any()]
    frame = frame[rows[0] : rows[-1] + 1]
    frame = cv2.resize(frame, (int(size * (frame.shape[1] / len(frame))), size), interpolation=cv2.INTER_CUBIC)
    centre = next((x for x in range(frame.shape[1]) if frame[:, : x + 1].sum() > frame.sum() / 2), 0)
    return [np.pad(frame, ((0, 0), (size // 2, size // 2)))[:, centre : centre + size].tolist()] if centre else []


def test_a_rectangle_fills_the_height_and_is_centred():
    frame = np.zeros((1, 240, 320), np.uint8)
    frame[0, 50:178, 100:140] = 255
    expected = np.zeros((1, 64, 64), np.uint8)
    expected[..., 22:42] = 255
    np.testing.assert_array_equal(align(frame), expected)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(*[st.integers(0, 59)] * 2, *[st.integers(1, 60)] * 2, st.integers(8, 90), st.sampled_from([16, 64, 128]))
def test_any_figure_follows_the_definition(top, left, height, width, columns, size):
    frame = np.zeros((60, columns), np.uint8)
    figure = frame[top : top + height, left % columns : left % columns + width]
    figure[:] = np.random.default_rng(top).integers(2, 256, figure.shape)
    assert align(frame[None], size).tolist() == by_definition(frame, size)


def test_a_sum_of_ten_thousand_is_blank():
    frames = np.zeros((2, 30, 30), np.uint8)
    frames[:, 5:15, 5:15] = 100
    frames[1, 5, 5] += 1
    assert len(align(frames)) == 1
    assert align(frames[:1]).shape == (0, 64, 64)


def test_arrays_of_any_range_align_alike():
    frames = raw_frames()
    for same in (frames > 0, frames // 255, frames / 255, frames.astype(float), np.asfortranarray(frames)):
        np.testing.assert_array_equal(align(same), align(frames))


@pytest.mark.parametrize(
    ("frames", "size", "cause"),
    [(np.zeros((4, 4)), 64, "T, H, W"), (np.full((1, 4, 4), np.nan), 64, "0-255"), (np.zeros((1, 4, 4)), 63, "even")],
)
def test_bad_arguments_are_named(frames, size, cause):
    with pytest.raises(ValueError, match=cause):
        align(frames, size)


def palette(mask):
    image = Image.fromarray(mask // 255).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


ENCODINGS = {
    "zero-one.png": lambda mask: Image.fromarray(mask // 255),
    "one-bit.png": lambda mask: Image.fromarray(mask > 0),
    "palette.png": palette,
    "rgb.png": lambda mask: Image.fromarray(mask).convert("RGB"),
    "rgba.png": lambda mask: Image.fromarray(mask).convert("RGBA"),
    "alpha.png": lambda mask: Image.fromarray(np.dstack([np.full_like(mask, 255)] * 3 + [mask])),
    "16-bit.png": lambda mask: Image.fromarray(mask.astype(np.uint16) * 257),
    "16-bit-zero-one.png": lambda mask: Image.fromarray(mask.astype(np.uint16) // 255),
    "grey.bmp": Image.fromarray,
    "grey.tif": Image.fromarray,
    "upper.PNG": Image.fromarray,
    "lossy.jpg": Image.fromarray,
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_any_encoding_reads_as_the_grey_png(tmp_path, name):
    frames = raw_frames(count=1)
    ENCODINGS[name](frames[0]).save(tmp_path / name)
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].frames, align(frames))


def test_grey_edges_stay(tmp_path):
    frames = cv2.blur(raw_frames(count=1)[0], (3, 3))[None] // 2
    write_images(tmp_path, frames)
    assert open_dataset(tmp_path)[0].frames.tolist() == by_definition(frames[0], 64)


def test_a_dark_figure_on_white_is_refused_by_name(tmp_path, refusal):
    write_images(tmp_path / "raw", 255 - raw_frames())
    assert "white on black" in refusal("prepare", tmp_path / "raw", tmp_path / "out")


def test_frames_are_in_numeric_order(tmp_path):
    frames = raw_frames(count=11)
    for index, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].frames, align(frames))
