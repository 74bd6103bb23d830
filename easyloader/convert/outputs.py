"""From a spooled field to the form and the blocks of its dataset."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyloader.columns.base import Array, Kind, Spec, objects
from easyloader.columns.casts import checked_cast, nanoseconds
from easyloader.convert.cells import MISSING_WORDS
from easyloader.convert.fields import Field, Piece, TableFile, text_buffers, unheld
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


class Output:
    """Surveys a field when it is built, and reads it again to give its blocks."""

    #: What stands for a missing value where the type has no NaN, if anything may.
    gap: int | None = None

    def __init__(self, field: Field, table: TableFile) -> None:
        self.name, self._field, self._locate = f"column {field.name!r}", field, table.locate
        wanted = table.wanted.get(field.name)
        self._wanted = wanted = None if isinstance(wanted, str) else wanted
        self._is_text, self.rows = wanted is str or pa.string() in field.types, field.rows
        self._sizes: list[set[int]] = [set() for _ in range(field.depth)]
        self._widest = self._text_bytes = self._cells = 0
        self.is_time = wanted is not str and any(map(_is_time, field.types))
        self._missing = field.count < field.rows
        if field.depth or self._is_text:
            self._missing = False
            for piece in field.pieces():
                self._survey(piece)
        if self.is_time and self._missing and (wanted is None or wanted == np.int64):
            self.gap = marks.MISSING_TIME
        dtype = self._choose_type()
        values_bytes = self._text_bytes if self._is_text else field.count * dtype.itemsize
        self.row_bytes = values_bytes // max(self.rows, 1)
        sizes: Any = tuple(
            min(found, default=0) if len(found) < 2 else None for found in self._sizes
        )
        self.spec = (
            Spec(Kind.RAGGED, dtype, (), sizes) if None in sizes else Spec.plain(dtype, sizes)
        )

    def mark(self, node: Any, notes: list[str]) -> None:
        """Record on the written node what its values mean."""
        if self.is_time:
            node.attrs["unit"] = "nanoseconds"
        if self.gap == marks.MISSING_TIME:
            marks.mark_missing_times(node)
            notes.append(f"{self.name} has missing times; load it with a float dtype to get NaN")

    def _survey(self, piece: Piece) -> None:
        for found, lengths in zip(self._sizes, piece.levels, strict=True):
            found.update((int(lengths.min()), int(lengths.max())) if len(lengths) else ())
        values = piece.values
        self._missing |= values.null_count > 0
        if self._is_text:
            lengths = np.diff(text_buffers(self._as_text(values))[0])
            self._widest = max(self._widest, int(lengths.max(initial=0)))
            self._text_bytes += int(lengths.sum())
            self._cells += len(lengths)

    def _choose_type(self) -> np.dtype[Any]:
        types = self._field.types
        if self._is_text:
            pads_little = self._widest <= _PADDING + 2 * self._text_bytes / max(self._cells, 1)
            return h5py.string_dtype(length=max(self._widest, 1) if pads_little else None)
        for kind in types:
            if family(kind) not in ("number", "time", "bool"):
                raise ValueError(f"{self.name} is of type {kind}, which HDF5 lacks")
        if self._wanted is not None:
            return np.dtype(self._wanted)
        dtypes = {
            np.dtype(np.int64 if _is_time(kind) else kind.to_pandas_dtype()) for kind in types
        }
        if dtypes == {np.dtype(np.int64), np.dtype(np.uint64)}:
            dtypes = {np.dtype(np.uint64)}
        dtype = np.result_type(*dtypes or [np.float64 if self.gap is None else np.int64])
        needs_nan = self._missing and self.gap is None and dtype.kind != "f"
        return np.dtype(np.float64) if needs_nan else dtype

    @staticmethod
    def _as_text(values: pa.Array) -> pa.Array:
        text = values.cast(pa.string())
        return text.fill_null("") if text.null_count else text

    def _text(self, values: pa.Array) -> Array:
        cells, dtype = self._as_text(values), self.spec.dtype
        offsets, data = text_buffers(cells)
        data, lengths = data[offsets[0] : offsets[-1]], np.diff(offsets)
        if not data.all():
            raise ValueError(f"{self.name} has a NUL character, at which HDF5 would end the text")
        if dtype.hasobject:
            return np.asarray(cells.cast(pa.binary()).to_numpy(zero_copy_only=False)).view(dtype)
        padded = np.zeros((len(cells), dtype.itemsize), np.uint8)
        padded[np.arange(dtype.itemsize, dtype=lengths.dtype) < lengths[:, None]] = data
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
                    f"{self.name} has lists of unequal lengths within {self._locate(first + row)}, "
                    f"which no array can hold; to keep them as JSON, pass --dtype "
                    f"{self._field.name}=str"
                )
            shapes.append(own)
            bounds = offsets_of(lengths)[bounds]
        rows = (flat[start:stop] for start, stop in pairwise(bounds.tolist()))
        return rows if len(levels) == 1 else map(np.reshape, rows, np.column_stack(shapes).tolist())


class Codes(Output):
    """A column as the positions of its values among its sorted labels."""

    gap = marks.MISSING_CODE

    def __init__(self, field: Field, table: TableFile) -> None:
        if field.depth:
            raise ValueError(f"--dtype {field.name}=category needs one value a row, not lists")
        if any(map(_is_time, field.types)):
            field = field.mapped(lambda values: values.cast(pa.string()))
        found = {one for piece in field.pieces() for one in pc.unique(piece.values).to_pylist()}
        # NaN is the one value that differs from itself.
        label_of = {
            one: one for one in found if one is not None and one == one and str(one).strip()
        }
        if field.name in table.untyped:
            numbers = [one for one in label_of if one.strip() not in MISSING_WORDS]
            if numbers and all(re.fullmatch(r" *(0|-?[1-9][0-9]{0,17}) *", one) for one in numbers):
                label_of = {one: int(one) for one in numbers}
        self._labels = sorted(set(label_of.values()))
        if any("\0" in str(label) for label in self._labels):
            raise ValueError(f"column {field.name!r} has a NUL character, which HDF5 cannot hold")
        code_of = {label: code for code, label in enumerate(self._labels)}

        def coded(values: pa.Array) -> pa.Array:
            distinct = values.dictionary_encode()
            codes = [code_of.get(label_of.get(one)) for one in distinct.dictionary.to_pylist()]
            return pa.array(codes, pa.int64()).take(distinct.indices)

        super().__init__(field.mapped(coded), table)

    def mark(self, node: Any, notes: list[str]) -> None:
        marks.mark_categories(node, self._labels)
        if words := [label for label in self._labels if label in MISSING_WORDS]:
            notes.append(f"{self.name} keeps {listing(words)} as a label; only blanks are missing")
