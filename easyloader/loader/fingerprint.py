"""What a saved state must have in common with the loader that it is loaded into."""

import zlib
from typing import Any

import numpy as np
import torch

from easyloader.columns.base import Kind
from easyloader.loader.sampling import Sampling
from easyloader.order.orders import Order
from easyloader.order.seeds import world
from easyloader.tree import leaves

#: What may differ between the ranks of one run, all of which may be given rank 0's state.
_OWN_TO_A_RANK = ("rows", "order", "values", "weights")


def _order_sum(order: Order) -> int:
    """The same for the same rows, however the order keeps them."""
    if not len(order):
        return 0
    starts, stops = order.runs(0, len(order))
    apart = starts[1:] != stops[:-1]
    return zlib.crc32(
        np.append(starts[np.append(True, apart)], stops[np.append(apart, True)]).tobytes()
    )


def _value_sum(value: Any, total: int) -> int:
    if isinstance(value, torch.Tensor):
        value = value.cpu().reshape(-1).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes(), total)
    if isinstance(value, np.ndarray | tuple):
        for item in value.ravel().tolist() if isinstance(value, np.ndarray) else value:
            total = _value_sum(item, total)
        return total
    return (
        zlib.crc32(ascii(str(value)).encode(), total)
        if isinstance(value, str | bytes | int)
        else total
    )


def fingerprint(sampling: Sampling) -> dict[str, Any]:
    table, recipe, batches = sampling.table, sampling.recipe, sampling.index_sampler
    plan = None if recipe is None else recipe.plan(table)
    seed = recipe.seed_for(table) if recipe and plan is not None and plan.is_random else None
    in_source_order = table.order.sorted()
    length = len(table.order)
    probed = in_source_order.at(np.array([0, length // 2, length - 1] if length else [], np.int64))
    columns = [*leaves(table.fields), table.ids]
    blocks = tuple(one.take(probed) for one in columns if one.spec.kind is not Kind.OTHER)
    found = {
        "rank": world()[0],
        "rows": length,
        "order": _order_sum(table.order if seed is None else in_source_order),
        "values": _value_sum(blocks, 0),
        "batch_size": getattr(batches, "batch_size", None),
        "drop_last": getattr(batches, "drop_last", None),
        "sampler": type(sampling.sampler).__name__,
        "world_size": getattr(sampling.sampler, "num_replicas", 1),
        "shuffle_seed": getattr(sampling.sampler, "seed", None),
    }
    if plan is not None:
        moves_grains = table.grid.size > 1 and (plan.shuffle or plan.shard.world_size > 1)
        found |= {
            "sampler": "shuffled" if plan.is_random else "in order",
            "world_size": plan.shard.world_size,
            "even_batches": plan.shard.balance,
            "shuffle_seed": seed,
            "grain_size": table.grid.size,
            "shuffle_window": plan.window.rows if plan.window and plan.shuffle else None,
            "leading grains": table.auto_window.lead
            if table.auto_window and moves_grains
            else None,
            "weights": None if plan.weights is None else zlib.crc32(plan.weights.tobytes()),
        }
    return {
        name: value if isinstance(value, int | str | None) else None
        for name, value in found.items()
    }


def require_same(saved: dict[str, Any], current: dict[str, Any]) -> None:
    ignored = ("rank", *(_OWN_TO_A_RANK if saved.get("rank") != current.get("rank") else ()))
    differences = [
        f"the {name} of the rows"
        if name in ("order", "values")
        else f"{name} ({saved.get(name)!r}, now {current.get(name)!r})"
        for name in {**saved, **current}
        if name not in ignored and saved.get(name) != current.get(name)
    ]
    if differences:
        raise ValueError(f"this state is from a loader that differs in {', '.join(differences)}")
