"""How a command runs: its settings are resolved, its inputs planned, and its shards executed."""
