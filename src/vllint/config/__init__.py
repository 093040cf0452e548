"""Where settings come from: flags, then the trainer's config, then vllint.toml or pyproject.toml."""
