"""What a broker keeps on disk: one log for each partition, in the directories of `log.dirs`.

Begin with `log/log.py`, which appends and reads, and with `log_manager.py`, which holds all logs.
The files have Kafka's formats.
"""
