"""A Kafka broker.

Begin with `wiring.py`, which lists its parts, and `api_table.py`, which leads from each API to its
handler. `node.py` has the order in which a broker starts and stops.
"""
