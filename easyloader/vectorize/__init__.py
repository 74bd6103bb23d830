"""A dataset's own ``__getitem__``, run by the batch.

This is a small tracing interpreter. At the start of each loop over a loader it evaluates the
method's syntax tree, with the real ``self`` and a symbolic index that stands for every row.

* A value that does not depend on the index is an ordinary object, so ``if self.transform:`` is
  decided there and then. The ``Watch`` records what was read, and notices if it later changes.
* A value that does is a ``PerRow``. It holds an *example*, which is its real value in one row, and
  a ``Step``, which computes a *block*: its values for all the rows of a batch.
* A *rule* handles one kind of call. It applies the real function to the examples, which gives the
  result's type, shape and errors, and it adds the step that does the same to blocks.

There are two fallbacks. Anything that no rule allows raises ``Declined`` before it is run, and the
dataset is then indexed row by row. A step that meets a row unlike the example raises, and the
loader calls the method itself for that batch.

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
