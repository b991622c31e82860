"""Copies of a photo, among other photos."""

import numpy as np
import pytest
from support.encoding import encode_image
from support.synthetic import make_fundus_sample

from retina_nets.data.duplicates import compute_signature, find_duplicate_pairs
from retina_nets.data.preprocessing import Preprocessing, frame_photo

PREPROCESSING = Preprocessing(smallest_diameter=200, largest_diameter=200)


@pytest.mark.parametrize("turn_count", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_transformed_copy_is_the_only_duplicate(turn_count, is_mirrored, photo):
    copy = np.rot90(photo.resize((420, 405)), turn_count)[:, :: -1 if is_mirrored else 1]
    others = [make_fundus_sample(seed)[0] for seed in range(2)]
    sources = [photo, *others, encode_image(copy, "JPEG", quality=80)]
    signatures = [compute_signature(frame_photo(source, PREPROCESSING)) for source in sources]
    assert find_duplicate_pairs(signatures) == [(0, 3)]
