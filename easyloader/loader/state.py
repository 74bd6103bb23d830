"""A loader's place in a run, as a few kilobytes of plain data.

A state does not list rows. It holds the epoch's number and its random draws, from which the whole
epoch can be made again for any rank, and how far the ranks had come. Each change in the number of
ranks adds one *leg*; see ``order.shares``. All ranks are taken to have come equally far, so the
state of one serves them all.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from easyloader.order.shares import Leg

VERSION = 2


@dataclass(frozen=True)
class State:
    epoch: int
    #: Whether persistent workers have their seed, which torch draws only once.
    workers_seeded: bool = False
    #: The epoch's draws from torch's generators; None if it has not begun.
    draws: list[Any] | None = None
    #: The batches delivered in the epoch, and whether those were all of them.
    batch: int = 0
    spent: bool = False
    legs: list[Leg] = field(default_factory=list)
    #: For a sampler that is run again up to this place, a checksum of what it had given.
    checksum: int | None = None
    #: The later epochs that other loops, such as a callback's, have taken in the meantime.
    taken: int = 0
    #: What the loader that resumes must have in common with this one; see ``fingerprint``.
    loader: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self), "legs": [list(leg) for leg in self.legs]}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        version = saved.get("version") if isinstance(saved, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise ValueError(f"this state has version {version}; it needs a newer easyloader")
        try:
            if version == 1:
                saved = _from_version_1(saved)
            state = cls(**{one.name: saved[one.name] for one in fields(cls)})
            return replace(state, legs=[Leg(*leg) for leg in state.legs])
        except (KeyError, TypeError, IndexError):
            raise ValueError("this is not a state from an easyloader loader") from None


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a state from easyloader 2, which had no legs and named our orders differently."""
    facts, legs = dict(saved["loader"]), []
    if facts:
        balance, facts["seed"] = facts.pop("even_batches", None), facts["shuffle_seed"]
        if facts["seed"] is not None:  # It may be the user's, or the one that ranks share.
            del facts["shuffle_seed"]
        if facts["sampler"] in ("shuffled", "in order"):
            is_random = facts.pop("sampler") == "shuffled"
            is_uniform = facts["weights"] is None and facts["grain_size"] == 1
            method = "randperm" if is_random and is_uniform and facts["seed"] is None else "plan"
            facts |= {"method": method, "shuffle": is_random, "epoch_size": None}
            if facts["shuffle_window"] is None or facts["grain_size"] == 1:
                facts["leading grains"] = None
        if saved["draws"] is not None and facts["batch_size"] is not None:
            legs = [[facts["world_size"], balance, saved["batch"] * facts["batch_size"]]]
    return {**saved, "legs": legs, "taken": 0, "loader": facts}
