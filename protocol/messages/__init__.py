"""The requests and responses of each API, declared in the vocabulary of `protocol.wire`.

There is one module for each family of APIs, which opens with what its versions have changed. The
classes have the names of Kafka's message specifications. Where those use one name for several
things, such as PartitionData, the name here also says which API or field it belongs to.
"""
