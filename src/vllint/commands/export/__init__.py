"""`vllint export`: write what a trainer computes before its first step."""
