"""Record what the real trainers make of seeded rows, for the families outside Qwen2-VL to Qwen3-VL."""
