"""The group coordinator and the transaction coordinator, and the runtime that they share.

A coordinator keeps its state in a compacted internal topic. The leader of each partition of that
topic serves the keys that hash to it, so a coordinator fails over just as a partition does.
"""
