"""A dataset's own ``__getitem__``, run by the batch.

The method's syntax tree is evaluated once a loop, with the live ``self`` and an index that stands
for every row. Whatever does not depend on the row is an ordinary value, so ``if self.transform:``
is simply decided, and a guard notices if it changes. Whatever does is a ``PerRow``: one real
example, and the ``Step`` that computes the same for a batch. Each operation is applied to the
example, which gives its result's type, shape and errors without a copy of anyone's rules.

Two ways out keep this sound. Anything that no rule allows raises ``Declined`` before it is run, and
torch reads the dataset. A step that meets a row unlike the example raises, and the loader calls
the method itself for that batch.

======================================  ============================================================
``table``, ``samples``                  from a dataset to columns, checked against the method
``source``, ``interpreter``,            the method's syntax, and its evaluation
``expressions``
``protocols``, ``attributes``,          what Python's operators, attributes and calls mean
``calls``, ``containers``
``rules``                               the table of allowed functions and methods
``conversions``, ``rearrangements``,    the kinds of rule
``arithmetic``, ``selections``,
``vision``, ``operators``
``arrays``, ``lists``, ``frames``,      reading each kind of source
``hdf5``, ``files``, ``positions``
``trace``, ``values``, ``steps``,       what an evaluation records
``watch``
======================================  ============================================================
"""

from easyloader.vectorize.declined import Declined
from easyloader.vectorize.table import vectorized

__all__ = ["Declined", "vectorized"]
