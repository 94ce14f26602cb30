"""Copies topics and groups' offsets between clusters, as MirrorMaker 2 does (KIP-382).

A flow, written `A->B`, copies from a source cluster to a target. It commits the batches that it
copies in one transaction with the map from their offsets on the source to those on the target. That
map is all its state. Start with service.py, and then read copier.py.
"""
