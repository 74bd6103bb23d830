"""torchvision's own dataset classes, filled with arrays."""

from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.own_code import filled_cifar, filled_mnist, import_torchvision
from tests.vectorize.methods import assert_like_torch, assert_sliced, dataset_of, table_for

try:
    torchvision = import_torchvision()
except ImportError:
    pytest.skip("torchvision is not installed", allow_module_level=True)
v1, v2 = torchvision.transforms, torchvision.transforms.v2

PIPELINES = {
    "v1": lambda mean: [v1.ToTensor(), v1.Normalize(mean, [0.3081] * len(mean))],
    "in place": lambda mean: [v1.ToTensor(), v1.Normalize(mean, mean, inplace=True)],
    "lambda": lambda mean: [v1.PILToTensor(), v1.Lambda(lambda x: x.reshape(-1) / 127.5 - 1)],
    "v2": lambda mean: [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(mean, mean)],
    "pure": lambda mean: [v2.ToImage(), v2.ToDtype(torch.float64), v2.ToPureTensor()],
    "mixed": lambda mean: [v2.ToTensor(), v2.Normalize(mean, mean)],
}


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("compose", [v1.Compose, v2.Compose])
@pytest.mark.parametrize(
    ("fill", "mean"), [(filled_mnist, [0.13]), (filled_cifar, [0.4, 0.5, 0.6])]
)
def test_exact_transforms_are_sliced(name, compose, fill, mean):
    assert_sliced(partial(fill, 10, compose(PIPELINES[name](mean))))


def test_images_in_the_users_own_method():
    body = """
        image = Image.fromarray(self.images[i]).convert("RGB")
        return self.transform(image), np.array(image), self.transform(self.wide[i].reshape(2, 2))
    """
    prelude = "from PIL import Image"
    assert_sliced(partial(dataset_of, body, prelude=prelude, transform=v1.ToTensor()))


def test_an_array_that_is_edited_after_it_became_an_image_is_left_to_torch():
    body = "x = self.images[i].copy(); image = Image.fromarray(x); x += 1; return np.array(image)"
    make = partial(dataset_of, body, prelude="from PIL import Image")
    assert "under another name" in table_for(make()).obstacle
    assert_like_torch(make)


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    ("name", "arguments"), [("RandomCrop", [8]), ("RandomHorizontalFlip", []), ("Resize", [8])]
)
def test_other_transforms_are_named_and_left_to_torch(version, name, arguments):
    transform = version.Compose([getattr(version, name)(*arguments), v1.ToTensor()])
    obstacle = table_for(filled_cifar(10, transform)).obstacle
    assert f"img = self.transform(img)\nIt calls {name}" in obstacle
    assert "sample_transform" in obstacle
    assert_like_torch(partial(filled_cifar, 10, transform))


def test_normalizing_the_datasets_own_memory_in_place_is_left_to_torch():
    def make():
        pixels = torch.from_numpy(np.ones((22, 1, 2, 2), np.float32))
        normalize = v1.Normalize([0.5], [2.0], inplace=True)
        return dataset_of("return self.transform(self.t[i])", t=pixels, transform=normalize)

    assert not table_for(make()).is_sliced
    assert_like_torch(make)
