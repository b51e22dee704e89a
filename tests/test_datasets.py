import gzip
import struct

import numpy as np
import pytest

from latentmatch.datasets import draw_lines, fashion_mnist, lines

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
LABELS = np.array([9, 0, 4], np.uint8)


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(IMAGES))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[1:])))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS[1:])))
    return tmp_path


def test_reads_plain_and_gzipped_files(root):
    arrays = fashion_mnist(root)
    for array, expected in zip(arrays, [IMAGES, LABELS, IMAGES[1:], LABELS[1:]], strict=True):
        np.testing.assert_array_equal(array, expected)
    assert arrays[0].dtype == np.uint8 and arrays[0].flags.writeable


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-5], "damaged"),
        (gzip.compress(idx(IMAGES))[:-20], "damaged"),
        (b"<html>not found</html>", "not an IDX file"),
        (idx(IMAGES[:2]), "2 train images but 3 labels"),
    ],
    ids=["cut", "cut gzip", "other format", "other length"],
)
def test_bad_files_are_explained(root, content, message):
    (root / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        fashion_mnist(root)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte"):
        fashion_mnist(tmp_path)


def test_known_cover_of_lines():
    cover = (draw_lines([0, 1, 2.5]).astype(float) + 1) / 2
    assert cover.sum((1, 2)) == pytest.approx([30, 25.244130, 24.034308], abs=1e-6)
    assert cover[0, 15:17, 16:31].all()  # angle 0 points right
    assert cover[1, 4, 23] > 0.5  # and angles turn anticlockwise


def test_lines_are_seeded():
    images = lines(300, random_state=1)
    assert (images.shape, images.min(), images.max()) == ((300, 32, 32), -1, 1)
    np.testing.assert_array_equal(images, lines(300, random_state=1))
    assert not np.array_equal(images, lines(300, random_state=2))
