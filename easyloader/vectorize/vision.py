"""Rules for Pillow's images and for torchvision's exact transforms.

Each applies the real function to the example, which gives its errors, and states it for the batch
in terms of the other rules. torchvision is never imported here: it is loaded if it is in use.
"""

import operator
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from easyloader.vectorize.attributes import plain_attribute
from easyloader.vectorize.conversions import numbers_of
from easyloader.vectorize.declined import Declined, no_rule_for, type_name
from easyloader.vectorize.protocols import truth
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Numbers, PerRow

_MODES = {(): "L", (3,): "RGB", (4,): "RGBA"}


@dataclass(eq=False)
class Picture(PerRow):
    """A Pillow image, or torchvision's subclass of tensors for images."""

    pixels: Numbers

    def numbers(self, trace: Trace, dtype: np.dtype[Any] | None = None) -> Numbers:
        if isinstance(self.example, torch.Tensor):
            raise Declined("it uses a tv_tensors.Image outside torchvision's transforms")
        return self.pixels


def from_array(call: Call) -> Picture:
    call.require_plain_options()
    pixels, image = numbers_of(call.trace, call.args[0]), call.example()
    if (
        pixels.dtype != np.uint8
        or len(pixels.shape) < 2
        or _MODES.get(pixels.shape[2:]) != image.mode
    ):
        raise Declined("it makes an image of something other than grey, RGB or RGBA bytes")
    # Pillow copies the array in some modes only, so a later edit of it must not reach the image.
    return Picture(image, Numbers(pixels.example, pixels.step, pixels.memory))


def convert_picture(call: Call) -> Picture:
    picture = call.args[0]
    if call.trace.examples(call.args[1:]) != (picture.example.mode,) or call.kwargs:
        raise no_rule_for("Image.convert to another mode")
    return picture


def _channels_first(trace: Trace, image: Any) -> Numbers:
    pixels = numbers_of(trace, image)
    if len(pixels.shape) == 2:
        pixels = trace.call(np.expand_dims, pixels, 2)
    channels = trace.call(np.transpose, pixels, (2, 0, 1))
    tensor = torch.from_numpy(np.array(channels.example, order="C"))
    return Numbers(tensor, channels.step, channels.memory)


def pil_to_tensor(call: Call) -> Numbers:
    return Numbers(call.example(), _channels_first(call.trace, *call.args).step)


def to_tensor(call: Call) -> Numbers:
    example, trace = call.example(), call.trace
    tensor = _channels_first(trace, *call.args)
    if tensor.dtype == np.uint8:
        tensor = trace.call(torch.div, trace.call(torch.Tensor.to, tensor, example.dtype), 255)
    return Numbers(example, tensor.step, tensor.memory)


def normalize(trace: Trace, tensor: Any, mean: Any, std: Any, inplace: Any = False) -> Numbers:
    tensor = numbers_of(trace, tensor)
    if (
        type(tensor.example) is not torch.Tensor
        or tensor.dtype.kind != "f"
        or len(tensor.shape) < 3
    ):
        raise TypeError("Normalize needs an image that is a tensor of floats")
    mean, std = (
        trace.call(torch.as_tensor, one, dtype=tensor.example.dtype) for one in (mean, std)
    )
    if trace.varies((mean, std)) or (trace.examples(std) == 0).any():
        raise Declined("its mean or deviation depends on the row, or the deviation is zero")
    mean, std = (one.view(-1, 1, 1) if one.ndim == 1 else one for one in (mean, std))
    subtract = operator.isub if truth(trace, inplace) else operator.sub
    return trace.call(operator.itruediv, trace.call(subtract, tensor, mean), std)


def _to_dtype(trace: Trace, tensor: Numbers, dtype: Any, scale: Any) -> Numbers:
    if not isinstance(dtype, torch.dtype):
        raise no_rule_for("ToDtype with a type for each kind of input")
    result = trace.call(torch.Tensor.to, tensor, dtype)
    if result.dtype == tensor.dtype or not truth(trace, scale):
        return result
    if result.dtype.kind != "f" or (tensor.dtype.kind != "f" and tensor.dtype != np.uint8):
        raise no_rule_for("ToDtype to scale integers other than bytes")
    return result if tensor.dtype.kind == "f" else trace.call(torch.mul, result, 1.0 / 255)


def transform_v2(call: Call) -> Any:
    """``forward`` of the transforms in ``torchvision.transforms.v2``, for one image."""
    trace, (transform, *inputs) = call.trace, call.args
    kind, v2 = type(transform), sys.modules["torchvision.transforms.v2"]
    option = partial(plain_attribute, trace, transform)
    if kind not in (v2.ToImage, v2.ToTensor, v2.ToDtype, v2.Normalize, v2.ToPureTensor):
        raise no_rule_for(kind.__name__)
    if len(inputs) != 1 or not isinstance(image := inputs[0], PerRow):
        raise no_rule_for(f"{kind.__name__} on anything but one image")
    is_wrapped = isinstance(image, Picture) and isinstance(image.example, torch.Tensor)
    tensor = image.pixels if isinstance(image, Picture) and is_wrapped else image
    is_tensor = isinstance(image.example, torch.Tensor)
    if kind is v2.ToImage:
        tensor = numbers_of(trace, tensor) if is_tensor else _channels_first(trace, image)
        if len(tensor.shape) == 2:
            tensor = trace.call(torch.unsqueeze, tensor, 0)
    elif kind is v2.ToTensor and not is_tensor:
        return trace.call(sys.modules["torchvision.transforms.functional"].to_tensor, image)
    elif not is_tensor:
        raise no_rule_for(f"{kind.__name__} on a {type_name(image.example)}")
    elif kind is v2.ToDtype:
        tensor = _to_dtype(trace, numbers_of(trace, tensor), option("dtype"), option("scale"))
    elif kind is v2.Normalize:
        tensor = normalize(trace, tensor, option("mean"), option("std"), option("inplace"))
    if kind is v2.ToImage or (is_wrapped and kind is not v2.ToPureTensor):
        wrapped = sys.modules["torchvision.tv_tensors"].Image(tensor.example)
        return Picture(wrapped, numbers_of(trace, tensor))
    return tensor
