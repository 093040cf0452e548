"""Compares what `vllint export` and `vllint stats` give with the real LLaMA-Factory and ms-swift."""
