"""Groups of the classic protocol, in which one of the members assigns the partitions.

`rebalance` explains the protocol and its states, and `group` is the state machine that runs it.
"""
