"""Parquet, whose columns already have types."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from easyloader.convert.tables import Batch, TableFile

_BATCH_BYTES = 1 << 24
_MOST_ROWS = 1 << 17


class ParquetFile(TableFile):
    def batches(self) -> Iterator[tuple[Batch, int, int]]:
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
            schema, metadata = file.schema_arrow, file.metadata
            if len(set(schema.names)) < len(schema.names):
                twice = next(name for name in schema.names if schema.names.count(name) > 1)
                raise ValueError(f"{self.path} has two columns named {twice!r}")
            yield [(field.name, pa.nulls(0, field.type)) for field in schema], 0, metadata.num_rows
            # The sizes in the metadata are of encoded values, so a few rows are measured instead.
            probe = next(file.iter_batches(64), None)
            if probe is None:
                return
            done, rows = 0, _BATCH_BYTES * len(probe) // max(probe.nbytes, 1)
            for batch in file.iter_batches(max(1, min(rows, _MOST_ROWS))):
                done += len(batch)
                yield list(zip(schema.names, batch.columns, strict=True)), done, metadata.num_rows
