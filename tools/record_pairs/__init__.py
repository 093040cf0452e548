"""The recorder for pairs of a trainer and a model family, beyond the Qwen-VL families of record_trainers."""
