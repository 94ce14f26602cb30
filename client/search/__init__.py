"""Finds records in many partitions at once, for the console and for `klamm consume`.

`record_filter` says what is looked for, and `matcher` tries that on one record. `scan` goes through
fetched batches, without I/O, so that a broker can leave it to a helper process. `partition_search`
reads one partition in either direction, and `record_search` merges the partitions by timestamp.
`clues`, `schema_clues` and `schema_marks` let a scan pass over most records without decoding them.
"""
