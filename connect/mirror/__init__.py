"""Copies topics and groups' offsets between clusters, from MirrorMaker 2's properties file.

A flow (`A->B`) commits the batches that it copies, and the map from their offsets on the source to
those on the target, in one transaction. That is all its state.
"""
