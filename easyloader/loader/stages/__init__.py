"""The stages that a batch goes through once its epoch has said which rows it holds.

``read`` fills slabs from files ahead of the loop, and ``cut`` gives each batch memory of its own.
``collate`` makes tensors of that and runs the user's code, in this thread or in ``workers``.
``deliver`` copies the result to the device.
"""
