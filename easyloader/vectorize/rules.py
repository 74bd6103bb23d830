"""The functions and methods that a sliced ``__getitem__`` may call, each with its kind of rule.

To allow another, add its name to the line of its kind. ``ndarray.x`` also stands for that method
of NumPy's scalars and of memmaps. The user's own functions need no line: they are evaluated too.
"""

import operator
import sys
from functools import partial
from typing import Any

import numpy as np

from easyloader.vectorize import (
    arrays,
    containers,
    frames,
    hdf5,
    operators,
    protocols,
    selections,
    vision,
)
from easyloader.vectorize.arithmetic import elementwise
from easyloader.vectorize.containers import Rule, protocol
from easyloader.vectorize.conversions import construct, convert, copy
from easyloader.vectorize.lists import each
from easyloader.vectorize.rearrangements import join, overlap, rearrange

_TABLE: list[tuple[Rule, str]] = [
    # Conversions.
    (convert, "numpy: asarray asanyarray ascontiguousarray"),
    (convert, "numpy: bool_ uint8 uint16 int8 int16 int32 int64 float16 float32 float64"),
    (convert, "torch: as_tensor from_numpy"),
    (convert, "Tensor: to type contiguous detach cpu numpy"),
    (convert, "Tensor: bool byte char short int long half float double"),
    (copy, "numpy: array copy"),
    (copy, "ndarray: astype copy"),
    (copy, "torch: tensor clone"),
    (copy, "Tensor: clone"),
    (construct, "torch: Tensor FloatTensor DoubleTensor LongTensor IntTensor"),
    (construct, "torch: ShortTensor ByteTensor BoolTensor"),
    (operators.to_python, "builtins: int float bool"),
    (operators.to_python, "ndarray: item tolist"),
    (operators.to_python, "Tensor: item tolist"),
    (operators.copy_any, "copy: copy deepcopy"),
    # Rearrangements.
    (rearrange, "numpy: reshape ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d"),
    (rearrange, "numpy: transpose swapaxes moveaxis rollaxis flip fliplr flipud rot90 roll"),
    (rearrange, "numpy: repeat tile split delete"),
    (rearrange, "ndarray: reshape ravel flatten squeeze transpose swapaxes repeat"),
    (rearrange, "torch: reshape flatten squeeze unsqueeze transpose permute movedim t"),
    (rearrange, "torch: flip roll narrow split chunk unbind"),
    (rearrange, "Tensor: reshape view flatten unflatten squeeze unsqueeze transpose permute t"),
    (rearrange, "Tensor: movedim swapaxes flip roll narrow repeat split chunk unbind"),
    (overlap, "numpy: broadcast_to"),
    (overlap, "Tensor: expand unfold"),
    (join, "numpy: concatenate stack hstack vstack dstack column_stack"),
    (join, "torch: cat concat concatenate stack hstack vstack"),
    # Exact functions of each value, besides the arithmetic below.
    (elementwise, "numpy: isnan nan_to_num floor ceil square sqrt"),
    (selections.where, "numpy: where"),
    (selections.where, "torch: where"),
    (selections.clip, "numpy: clip"),
    (selections.clip, "ndarray: clip"),
    (selections.clip, "torch: clamp clip"),
    (selections.clip, "Tensor: clamp clip"),
    (operators.one_hot, "torch.nn.functional: one_hot"),
    # Functions of single numbers and text, which are called for each row.
    (each, "builtins: str repr format round divmod ord chr"),
    (each, "operator: pow"),
    (each, "math: floor ceil isnan"),
    (each, "bisect: bisect_left bisect_right"),
    (each, "posixpath: join basename dirname splitext"),
    (each, "pathlib: Path"),
    (each, "str: format join split strip lstrip rstrip replace lower upper zfill encode"),
    (each, "str: startswith endswith"),
    (each, "bytes: decode strip"),
    (each, "list: index"),
    (each, "tuple: index"),
    (operators.search, "numpy: searchsorted"),
    (operators.extreme, "builtins: min max"),
    # Pure functions whose arguments may not depend on the row.
    (operators.constant, "builtins: range slice sum sorted set any all"),
    (operators.constant, "math: sqrt log exp prod"),
    (operators.constant, "numpy: eye arange dtype prod"),
    (operators.constant, "torch: eye arange device"),
    (operators.writable(operators.constant), "numpy: zeros ones full"),
    (operators.writable(operators.constant), "torch: zeros ones full"),
    (operators.writable(operators.of_layout), "numpy: zeros_like ones_like full_like"),
    (operators.writable(operators.of_layout), "torch: zeros_like ones_like full_like"),
    (operators.of_layout, "numpy: shape ndim"),
    (operators.of_layout, "Tensor: size dim numel"),
    # Files.
    (operators.opening(hdf5.open_file), "h5py: File"),
    (operators.opening(arrays.load_array), "numpy: load memmap"),
    # Python's own.
    (containers.about_type, "builtins: isinstance type callable"),
    (containers.about_type, "torch: is_tensor"),
    (containers.collect, "builtins: list tuple"),
    (containers.combine, "builtins: zip enumerate reversed iter"),
    (protocol(containers.mapped), "builtins: map"),
    (protocol(containers.make_dict), "builtins: dict"),
    (protocol(containers.get_attribute), "builtins: getattr"),
    (protocol(containers.has_attribute), "builtins: hasattr"),
    (protocol(protocols.length), "builtins: len"),
    # Images.
    (vision.from_array, "PIL.Image: fromarray"),
    (vision.from_array, "torchvision.utils: _Image_fromarray"),
    (vision.convert_picture, "Image: convert"),
    (vision.to_tensor, "torchvision.transforms.functional: to_tensor"),
    (vision.pil_to_tensor, "torchvision.transforms.functional: pil_to_tensor"),
    (protocol(vision.normalize), "torchvision.transforms.functional: normalize"),
    (vision.transform_v2, "torchvision.transforms.v2: Transform.forward"),
    # The cells of a frame.
    (frames.convert_cells, "Cells: to_numpy astype copy tolist to_list"),
    (frames.drop, "Cells: drop"),
    (protocol(frames.as_dict), "Cells: to_dict"),
]

#: Exact arithmetic: NumPy's function, Python's operator, and torch's names for it.
_ARITHMETIC: list[tuple[np.ufunc, str, str]] = [
    (np.add, "add", "add"),
    (np.subtract, "sub", "sub subtract"),
    (np.multiply, "mul", "mul multiply"),
    (np.divide, "truediv", "div divide true_divide"),
    (np.floor_divide, "floordiv", "floor_divide"),
    (np.remainder, "mod", "remainder"),
    (np.negative, "neg", "neg"),
    (np.absolute, "abs", "abs"),
    (np.bitwise_and, "and_", "bitwise_and"),
    (np.bitwise_or, "or_", "bitwise_or"),
    (np.invert, "invert", "bitwise_not"),
    (np.less, "lt", "lt"),
    (np.less_equal, "le", "le"),
    (np.greater, "gt", "gt"),
    (np.greater_equal, "ge", "ge"),
    (np.equal, "eq", "eq"),
    (np.not_equal, "ne", "ne"),
]

_CLASSES = {"ndarray", "Tensor", "str", "bytes", "list", "tuple", "Image", "Cells"}
#: By the name of a class above and of its method.
METHODS: dict[tuple[str, str], Rule] = {}
#: By the identity of the function, which is kept alive beside its rule.
_functions: dict[int, tuple[Any, Rule]] = {}
#: The names in each module that has not been imported yet.
_waiting: dict[str, list[tuple[str, Rule]]] = {}


def _allow(rule: Rule, line: str) -> None:
    owner, names = line.split(": ")
    for name in names.split():
        if owner in _CLASSES:
            METHODS[owner, name] = rule
        if owner == "Tensor":
            _waiting.setdefault("torch", []).append((f"Tensor.{name}", rule))
        elif owner not in _CLASSES:
            _waiting.setdefault(owner, []).append((name, rule))


def _allow_arithmetic(ufunc: np.ufunc, symbol: str, names: str) -> None:
    rule, edit = partial(operators.operate, ufunc), partial(operators.operate_in_place, ufunc)
    for line in f"numpy: {ufunc.__name__}", f"operator: {symbol}", f"torch: {names}":
        _allow(rule, line)
    _allow(rule, f"Tensor: {names}")
    if ufunc.nin == 2 and hasattr(operator, in_place := f"i{symbol.rstrip('_')}"):
        _allow(edit, f"operator: {in_place}")
        _allow(edit, f"Tensor: {' '.join(f'{name}_' for name in names.split())}")


def _resolve() -> None:
    """Find the functions of the modules that have been imported by now."""
    for module in _waiting.keys() & sys.modules.keys():
        for name, rule in _waiting.pop(module):
            try:
                function = operator.attrgetter(name)(sys.modules[module])
            except AttributeError:  # This version of the library lacks it.
                continue
            _functions[id(function)] = function, rule


def rule_for(function: Any) -> Rule | None:
    if id(function) not in _functions:
        _resolve()
    return _functions.get(id(function), (None, None))[1]


for _line in _TABLE:
    _allow(*_line)
for _operation in _ARITHMETIC:
    _allow_arithmetic(*_operation)
_allow(partial(operators.operate, np.absolute), "builtins: abs")
_resolve()
