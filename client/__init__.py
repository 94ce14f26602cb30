"""klamm's own Kafka client, on asyncio.

Brokers use it to reach each other. Connect, the mirror, the command and the simulation use all of
it. `network` reaches the brokers, and `producer`, `consumer` and `admin` are built on that. `table`
keeps a dictionary in a compacted topic, and `search` finds records.
"""
