"""The group coordinator: who belongs to each group, and the offsets that it has committed.

The members of a group share the partitions of the topics that they subscribe to. `classic` has the
protocol in which one member assigns them, and `consumer` the newer one in which the broker does.
`offsets` serves both. `metadata_manager` ties these together, on `__consumer_offsets`.
"""
