"""Fills an empty ZooKeeper with a cluster, for `klamm recover` and `klamm migrate`.

Recovery is for a cluster whose ZooKeeper has lost its data. While it runs, each broker keeps a copy
of the metadata beside its logs (`copy`, `keeper`). `klamm recover` reads the stopped brokers'
directories (`survey`), works out the znodes from the newest copy and from the logs (`plan`), and
writes them (`rebuild`).

`migration` copies a standalone broker's embedded store. Kafka has neither tool.
"""
