"""Kafka's wire protocol and record format. Nothing here does I/O.

`apis` lists the APIs, `messages` declares their requests and responses, `codec` turns those to and
from bytes, and `records` is the format of what producers send and logs hold.
"""
