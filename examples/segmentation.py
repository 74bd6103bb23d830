"""Segment volumes: train on random patches, then predict on a grid and stitch the patches together.

The volumes are noisy and of differing shapes, and hold balls to be found. Each is a compressed
dataset of its own, of which only the chunks under a patch are decoded.
"""

import sys
import tempfile
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

from easyloader import DataLoader, H5Dataset

PATCH = (16, 16, 16)


def write_scans(path, count=10):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number in range(count):
            shape = rng.integers(40, 65, 3)
            voxels, mask = np.moveaxis(np.indices(shape), 0, -1), np.zeros(shape, bool)
            for _ in range(12):
                mask |= np.linalg.norm(voxels - rng.uniform(0, shape), axis=-1) < rng.uniform(5, 11)
            image = (mask + rng.normal(0, 1, shape))[None].astype(np.float32)  # One channel.
            scan = file.create_group(f"scan_{number}")
            scan.create_dataset("image", data=image, chunks=(1, *PATCH), compression="gzip")
            scan.create_dataset("mask", data=mask, chunks=PATCH, compression="gzip")


def train(scans):
    model = nn.Sequential(
        nn.Conv3d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(8, 1, 3, padding=1),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    # There is a patch at every position, and each epoch draws 128 new ones.
    loader = DataLoader(scans.patches(PATCH), batch_size=4, shuffle=True, epoch_size=128)
    for _ in range(5):
        for image, mask in loader:
            optimizer.zero_grad()
            logits = model(image)[:, 0]
            nn.functional.binary_cross_entropy_with_logits(logits, mask.float()).backward()
            optimizer.step()
    return model


@torch.no_grad()
def predict(model, scans, shapes):
    """A mask for each scan, from the sum of the logits of the patches that cover each voxel."""
    totals = {name: torch.zeros(shape) for name, shape in shapes.items()}
    grid = scans.patches(PATCH, stride=12, corners=True)
    for (image, _, corners), names in DataLoader(grid, batch_size=16, return_ids=True):
        for logits, corner, name in zip(model(image)[:, 0], corners, names, strict=True):
            box = tuple(map(slice, corner, corner + torch.tensor(PATCH)))
            totals[name][box] += logits
    return {name: (total > 0).numpy() for name, total in totals.items()}


def draw(image, truth, predicted, picture):
    middle = truth.sum(axis=(1, 2)).argmax()
    panels = {"image": image[0], "truth": truth, "stitched prediction": predicted}
    figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
    for axis, (title, volume) in zip(axes, panels.items(), strict=True):
        axis.imshow(volume[middle], cmap="gray")
        axis.set(title=title, xticks=[], yticks=[])
    figure.savefig(picture)


def main(folder, picture):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    write_scans(folder / "scans.h5")
    with H5Dataset(folder / "scans.h5", ["*/image", "*/mask"]) as scans:
        training, test = scans.split([0.8, 0.2])
        model = train(training)
        images, masks = test[:]
        shapes = {name: mask.shape for name, mask in zip(test.ids, masks, strict=True)}
        predicted = list(predict(model, test, shapes).values())
        training.close()
        test.close()
    pairs = zip(masks, predicted, strict=True)
    dice = np.mean([2 * (mask & ours).sum() / (mask.sum() + ours.sum()) for mask, ours in pairs])
    draw(images[0], masks[0], predicted[0], picture)
    print(f"Dice {dice:.3f} on {len(masks)} unseen volumes; the picture is {picture}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1] if len(sys.argv) > 1 else "segmentation.png")
