"""Reads. Each is a function of a transaction, run on one snapshot."""
