"""From bytes to columns: byte sources, the chunk cache, the memory ledger and read-ahead."""
