"""A Kafka Connect worker, which moves data between topics and the outside world, and a mirror.

Read it in this order:

    node.py      one worker process, which wires the rest together
    rest/        the REST API, whose calls go to the herder
    runtime/     the herder decides what runs here, and the worker runs it
    storage/     the config store, the offset store and the status store
    plugins/     finds the classes that a connector's config names
    connectors/, converters/, transforms/   the plug-ins that are built in
    mirror/      `klamm mirror`, which stands apart from the worker

The names of loggers are part of the REST API (`/admin/loggers`). That is why some modules spell
out their logger's name, which must stay as it is wherever the module lies.
"""
