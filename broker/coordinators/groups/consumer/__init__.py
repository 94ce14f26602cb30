"""Groups of the consumer protocol, in which the broker assigns the partitions (KIP-848).

There is no round in which all members must take part. `target_assignment` works out what each
should have, with one of the `assignors`. Each `heartbeat` then moves one `member` towards that.
`migration` and `classic_members` let a group change protocols while it runs.
"""
