"""The same requests go to klamm and to Apache Kafka, and the answers are compared field by field.

`scripts/` and `walks/` make requests, `pair` sends them, `ids` and `answers` compare what comes
back, and `kept` lists the differences that klamm has on purpose.
"""
