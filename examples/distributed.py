"""Data-parallel training. Run it with: torchrun --nproc-per-node 2 examples/distributed.py"""

import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

from easyloader import ArrayDataset, DataLoader


def main():
    dist.init_process_group("gloo")
    digits = load_digits()
    dataset = ArrayDataset([digits.data / 16, digits.target], dtype=["float32", None], grain_size=4)
    train, test = dataset.split([0.8, 0.2])
    model = torch.nn.Linear(64, 10)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)

    loader = DataLoader(train, batch_size=32, shuffle=True, distributed=True)
    for _ in range(10):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(x), y).backward()
            optimizer.step()

    # Each test row counts once, so ranks may take different numbers of steps.
    batches = DataLoader(test, batch_size=32, distributed=True, even_batches=False)
    correct = sum((model(x).argmax(1) == y).sum() for x, y in batches)
    dist.all_reduce(correct)
    if dist.get_rank() == 0:
        print(f"accuracy {correct / len(test):.1%}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # Gloo's threads can abort a process whose interpreter shuts down under them.
