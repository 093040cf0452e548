"""What a trainer computes before its first step: the rows that it draws, and the cache that it makes of them."""
