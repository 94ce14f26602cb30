"""The commands that work with a running cluster, like the tools in Kafka's bin folder.

They are only clients, so they serve Apache Kafka as well as klamm. Each module in `commands`
declares its verbs with `options`. A verb is a coroutine, to which `session.run` hands the connected
`CommandClient` and the arguments. It prints through `output`, and fails by raising.
"""
