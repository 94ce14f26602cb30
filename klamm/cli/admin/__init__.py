"""The commands for daily work. They are clients, so they serve Apache Kafka as well as klamm.

Each declares its verbs with `options`, and a verb is a coroutine that `session.run` hands the
connected `Brokers` and the arguments. It prints through `output`, and fails by raising.
"""
