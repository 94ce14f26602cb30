"""The parts of `klamm backup` and `klamm restore`. Both are clients, so they serve Kafka too.

A backup stores the committed batches as the source has them, with their offsets. A restore cannot
choose offsets, so it numbers the records anew and moves the groups' positions along with them.
"""
