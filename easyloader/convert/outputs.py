"""From a spooled field to the form and the blocks of its dataset."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.columns.base import Array, Kind, Spec, objects
from easyloader.columns.casts import checked_cast, nanoseconds
from easyloader.convert.cells import MISSING_WORDS, Misfit, Numbers
from easyloader.convert.fields import Field, TableFile, text_buffers, unheld
from easyloader.errors import listing
from easyloader.order.grid import offsets_of
from easyloader.storage.hdf5 import marks

#: Text of one width reads without h5py; it is worth this much padding, in bytes a cell.
_PADDING = 48


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def family(kind: pa.DataType) -> str:
    """Types of one family can share a dataset."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "number"
    return "time" if _is_time(kind) else str(kind)


def _as_text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()).fill_null("")


class Output:
    """The type and shape that hold a field, and its values in that form."""

    #: What stands for a missing value where the type has no NaN, if anything may.
    gap: int | None = None

    def __init__(self, field: Field, table: TableFile) -> None:
        self.name, self._field, self._locate = f"column {field.name!r}", field, table.locate
        wanted = table.wanted.get(field.name)
        self._wanted = wanted = None if isinstance(wanted, str) else wanted
        self._is_text, self.rows = wanted is str or pa.string() in field.types, field.rows
        self.is_time = wanted is not str and any(map(_is_time, field.types))
        shape, self._has_gaps = field.survey()
        if self.is_time and self._has_gaps and (wanted is None or wanted == np.int64):
            self.gap = marks.MISSING_TIME
        dtype = self._text_type() if self._is_text else self._number_type()
        self.row_bytes = field.count * dtype.itemsize // max(field.rows, 1)
        is_ragged = None in shape
        self.spec = Spec(Kind.RAGGED, dtype, (), shape) if is_ragged else Spec.plain(dtype, shape)

    def mark(self, node: Any, notes: list[str]) -> None:
        """Record on the written node what its values mean."""
        if self.is_time:
            node.attrs["unit"] = "nanoseconds"
        if self.gap == marks.MISSING_TIME:
            marks.mark_missing_times(node)
            notes.append(f"{self.name} has missing times; load it with a float dtype to get NaN")

    def _text_type(self) -> np.dtype[Any]:
        widest = size = count = 0
        for _, values in self._field.pieces():
            lengths = np.diff(text_buffers(_as_text(values))[0])
            widest = max(widest, int(lengths.max(initial=0)))
            size, count = size + int(lengths.sum()), count + len(lengths)
        pads_little = widest <= _PADDING + 2 * size / max(count, 1)
        return h5py.string_dtype(length=max(widest, 1) if pads_little else None)

    def _number_type(self) -> np.dtype[Any]:
        types = self._field.types
        for kind in types:
            if family(kind) not in ("number", "time", "bool"):
                raise ValueError(f"{self.name} is of type {kind}, which HDF5 lacks")
        if self._wanted is not None:
            return np.dtype(self._wanted)
        if self.is_time or self.gap is not None:
            return np.dtype(np.int64)
        if types == {pa.int64(), pa.uint64()} and not self._has_gaps:
            return np.dtype(np.uint64)
        dtype = np.result_type(*[kind.to_pandas_dtype() for kind in types] or [np.float64])
        return np.dtype(np.float64) if self._has_gaps and dtype.kind != "f" else dtype

    def _text(self, values: pa.Array) -> Array:
        cells, dtype = _as_text(values), self.spec.dtype
        offsets, data = text_buffers(cells)
        if not (data := data[offsets[0] : offsets[-1]]).all():
            raise ValueError(f"{self.name} has a NUL character, at which HDF5 would end the text")
        if dtype.hasobject:
            return cells.cast(pa.binary()).to_numpy(zero_copy_only=False).view(dtype)
        padded = np.zeros((len(cells), dtype.itemsize), np.uint8)
        padded[np.arange(dtype.itemsize) < np.diff(offsets)[:, None]] = data
        return padded.view(dtype)[:, 0]

    def _numbers(self, values: pa.Array) -> Array:
        dtype = self.spec.dtype
        if values.null_count and dtype.kind not in "fc" and self.gap is None:
            raise ValueError(f"{self.name} has missing values, which {dtype} cannot hold")
        present = values.drop_null() if values.null_count else values
        if pa.types.is_time(values.type):
            present = present.cast(pa.time64("ns")).cast(pa.int64())
        array = present.to_numpy(zero_copy_only=False) if len(present) else np.empty(0, dtype)
        if array.dtype.kind in "Mm":
            array = nanoseconds(array, self.name)
        try:
            array = checked_cast(array, dtype, self.name, exact=self._wanted is None)
        except ValueError as error:
            raise error if self._wanted is not None else unheld(self._field.name, error) from None
        if not values.null_count:
            return array
        with_gaps = np.full(len(values), np.nan if self.gap is None else self.gap, dtype)
        with_gaps[values.is_valid().to_numpy(zero_copy_only=False)] = array
        return with_gaps

    def blocks(self) -> Iterator[Array]:
        """One block for each batch of the source."""
        first = 0
        for levels, values in self._field.pieces():
            block = self._text(values) if self._is_text else self._numbers(values)
            if self.spec.kind is Kind.RAGGED:
                block = objects(self._ragged(first, levels, block), (len(levels[0]),))
            elif levels:
                block = block.reshape(len(levels[0]), *self.spec.shape)
            yield block
            first += len(block)

    def _ragged(self, first: int, levels: list[Array], flat: Array) -> Iterator[Array]:
        bounds = offsets_of(levels[0])
        shapes = [levels[0]]
        for lengths, size in zip(levels[1:], self.spec.item_shape[1:], strict=True):
            counts = np.diff(bounds)
            own = np.where(counts > 0, np.append(lengths, 0)[bounds[:-1]], size or 0)
            if (uneven := np.repeat(own, counts) != lengths).any():
                row = int(bounds.searchsorted(uneven.argmax(), "right")) - 1
                raise ValueError(
                    f"{self.name} has lists of unequal lengths within {self._locate(first + row)}; "
                    f"pass --dtype {self._field.name}=str to keep them as JSON"
                )
            shapes.append(own)
            bounds = offsets_of(lengths)[bounds]
        rows = (flat[start:stop] for start, stop in pairwise(bounds.tolist()))
        return rows if len(levels) == 1 else map(np.reshape, rows, np.column_stack(shapes).tolist())


def _labels_or_null(values: pa.Array) -> pa.Array:
    """Times become text, and blanks and NaN are missing."""
    text = values.cast(pa.string())
    blank = "nan" if pa.types.is_floating(values.type) else ""
    is_missing = pc.equal(pc.utf8_trim_whitespace(text), blank)
    return pc.if_else(is_missing, None, text if _is_time(values.type) else values)


class Codes(Output):
    """A column as the positions of its values among its sorted labels."""

    gap = marks.MISSING_CODE

    def __init__(self, field: Field, table: TableFile) -> None:
        if field.depth:
            raise ValueError(f"--dtype {field.name}=category needs one value a row, not lists")
        field = field.mapped(_labels_or_null)
        if field.name in table.untyped:
            with suppress(Misfit):
                numbers = field.mapped(Numbers(".", False, None).parse)
                field = numbers if numbers.count and numbers.types == {pa.int64()} else field
        found = (pc.unique(values).drop_null().to_pylist() for _, values in field.pieces())
        self._labels = sorted(set(chain.from_iterable(found)))
        if any("\0" in str(label) for label in self._labels):
            raise ValueError(f"column {field.name!r} has a NUL character, which HDF5 cannot hold")
        code_of = {label: code for code, label in enumerate(self._labels)}

        def coded(values: pa.Array) -> pa.Array:
            distinct = values.dictionary_encode()
            codes = list(map(code_of.get, distinct.dictionary.to_pylist()))
            return pa.array(codes, pa.int64()).take(distinct.indices)

        super().__init__(field.mapped(coded), table)

    def mark(self, node: Any, notes: list[str]) -> None:
        marks.mark_categories(node, self._labels)
        if words := [label for label in self._labels if label in MISSING_WORDS]:
            notes.append(f"{self.name} keeps {listing(words)} as a label; only blanks are missing")
