"""The constants that trade speed against memory, each with the benchmark that set it.

None of them changes a result. Those that decide seeded orders are in ``storage.grains``.
"""

#: A large read is shared among threads in pieces of this size. Handing over a smaller one takes
#: longer than copying it, and a larger one leaves the processor's cache (M3, R1).
PIECE_BYTES = 1 << 20
#: A slab of mapped rows is this large, so that it is still in cache when it is cut (H1).
MAPPED_SLAB_BYTES = 1 << 20
#: A mapped batch of this size is read on its own, which saves copying it out of a slab (H2, R1).
LARGE_BATCH_BYTES = 1 << 17
#: A slab that is read ahead has this much for each core to decode (Z2, R6).
SLAB_BYTES_A_CORE = 4 << 20
#: From this size, a system call for each row is as fast as a mapping (U9).
LONG_ROW_BYTES = 1 << 16
#: So few system calls take less time than mapping a file does (U3).
FEW_READS = 16
#: A thread decodes this much at a time. Threads finish together only to within a task (Z2).
TASK_BYTES = 1 << 20
#: A smaller chunk decodes in less time than it takes to hand the GIL over (Z4).
THREADED_CHUNK_BYTES = 10 << 10
#: Byte ranges that lie this close are read as one, up to the length below (Z4).
GAP_BYTES, MERGED_BYTES = 1 << 12, 1 << 17
#: The kernel is told of this many bytes, or scattered rows, ahead of the loop (C1).
ADVISED_BYTES, ADVISED_ROWS = 1 << 25, 1 << 16
#: A tensor of up to this size leaves a worker inside its message. torch hands a larger one over
#: as a descriptor of shared memory, which takes as long as copying this much (R2).
INLINE_BYTES = 1 << 18
#: torch copies fewer values than this on the calling thread, without OpenMP (R1).
SERIAL_VALUES = 32_000
