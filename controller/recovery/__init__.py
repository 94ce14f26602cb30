"""Rebuilds a cluster whose ZooKeeper has lost its data, from the brokers' log directories.

While it runs, each broker keeps a copy of the metadata beside its logs (`copy`, `keeper`).
`klamm recover` reads the stopped brokers' directories (`survey`), works out the znodes from the
newest copy and from the logs (`plan`), and writes them to an empty ZooKeeper (`rebuild`).
"""
