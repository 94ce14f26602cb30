"""One small program for each client library, which makes the calls that a test asks for.

A driver takes the bootstrap addresses as its argument. It reads a call from each line of its
standard input, as words, and answers with a line of words: the result, or `error` and Kafka's
code. A call about one partition means partition 0. Drivers check nothing.

`copy SOURCE TARGET GROUP CODEC COUNT` reads COUNT records as a member of GROUP, writes each to the
same partition of TARGET, commits, and leaves. `transact TOPIC` aborts one record and commits one.
The other calls are the admin client's.
"""
