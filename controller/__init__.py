"""The controller: the one broker that decides which replica leads each partition.

The controller makes one change at a time. It decides with the pure functions of `decisions`, saves
the result through `metadata` in the `store`, and then tells the brokers. Start at `controller.py`.

Only this package knows how the metadata is laid out in ZooKeeper. The rest of klamm reads and
changes it through the typed functions and classes of `metadata`.
"""
