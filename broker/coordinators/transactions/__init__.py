"""The transaction coordinator, which makes writes to several partitions atomic (KIP-98).

A transaction is a two-phase commit. `state_manager` stores its partitions and then the decision in
`__transaction_state`, and `markers` writes that decision to each of the partitions. `metadata` has
the states, `fencing` shuts out old producers, and `verification` keeps late writes out.
"""
