"""The exact scans of bits and of sparse rows. They share the dense scan's top k, and so break ties as it does."""
