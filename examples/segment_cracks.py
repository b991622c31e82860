"""Train and score a small network on synthetic cracks in gravel: python segment_cracks.py"""

import cv2
import numpy as np
from torch.utils.data import Dataset

import retina_nets
from retina_nets.training import load_recipe


class Cracks(Dataset):
    """Gray textures with three dark random walks each, and the mask of those."""

    class_names = ("crack",)

    def __init__(self, seeds):
        self.seeds = seeds

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        rng, label = np.random.default_rng(self.seeds[index]), np.zeros((128, 128), np.uint8)
        for start in rng.uniform(32, 96, (3, 2)):
            angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, 20).cumsum()
            points = start + 5 * np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(0)
            cv2.polylines(label, [points.astype(np.int32)], False, 1, int(rng.integers(1, 3)))
        gravel = cv2.GaussianBlur(rng.normal(150, 70, label.shape), (0, 0), 0.8)
        return np.uint8((gravel * (1 - 0.5 * label)).clip(0, 255)), label


recipe = load_recipe().replace(
    epochs=2,
    steps_per_epoch=100,
    patch_size=48,
    arguments={"widths": [8, 16, 16]},
    preprocessing={"domain": "generic"},
)
model = retina_nets.train("unet", Cracks(range(12)), "runs/cracks", recipe)
methods = {"threshold": lambda rgb: rgb[..., 0] < 95, "unet": model}
print(retina_nets.compare(methods, Cracks(range(100, 108))).to_markdown())
