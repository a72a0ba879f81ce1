"""Prepared data: the cache, shards, splits and batches."""
