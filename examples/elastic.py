"""Stops in the middle of an epoch, and finishes on another number of ranks and batch size.

torchrun --nproc-per-node=2 examples/elastic.py run.pt --batch-size 16 --steps 60
torchrun --nproc-per-node=3 examples/elastic.py run.pt --batch-size 8
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

from easyloader import ArrayDataset, DataLoader

EPOCHS = 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--steps", type=int, help="stop after this many, as a failing job would")
arguments = parser.parse_args()
dist.init_process_group("gloo")

digits = load_digits()
dataset = ArrayDataset([digits.data / 16, digits.target], dtype=["float32", None])
train, test = dataset.split([1440, 357], stratify=1)
loader = DataLoader(train, arguments.batch_size, shuffle=True, distributed=True, return_ids=True)

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
optimizer = torch.optim.Adam(model.parameters(), 0.005)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
# How often each row has been trained on, only to show that none is missed or repeated.
first_epoch, visits = 0, torch.zeros(len(dataset))
if arguments.checkpoint.exists():
    saved = torch.load(arguments.checkpoint)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    first_epoch = saved["epoch"]
    if dist.get_rank() == 0:  # The ranks' counts are summed at the end.
        visits = saved["visits"]
shared_model = torch.nn.parallel.DistributedDataParallel(model)

batches = ((epoch, batch) for epoch in range(first_epoch, EPOCHS) for batch in loader)
for step, (epoch, ((x, y), ids)) in enumerate(batches, 1):  # noqa: B007
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(shared_model(x), y).backward()
    optimizer.step()
    visits[ids] += 1
    if step == arguments.steps:
        break

dist.all_reduce(visits)
if dist.get_rank() == 0:  # Its state serves every rank.
    states = {name: part.state_dict() for name, part in parts.items()}
    torch.save(states | {"epoch": epoch, "visits": visits}, arguments.checkpoint)
    counts = visits[train.index.copy()].int()
    x, y = next(iter(DataLoader(test, len(test))))
    print(f"{dist.get_world_size()} ranks: each row seen {counts.min()} to {counts.max()} times")
    print(f"accuracy {(model(x).argmax(1) == y).float().mean():.1%}", flush=True)
dist.barrier()
dist.destroy_process_group()
os._exit(0)  # Gloo's threads can abort a process whose interpreter shuts down under them.
