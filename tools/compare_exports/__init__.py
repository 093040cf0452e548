"""What `vllint export` and `vllint stats` give, held against the real LLaMA-Factory and ms-swift."""
