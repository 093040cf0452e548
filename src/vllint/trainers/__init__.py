"""The trainers that vllint models, a folder each. `vllint.measure.trainer.registry` lists them."""
