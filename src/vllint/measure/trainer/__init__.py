"""What a trainer has to provide. The trainers themselves are in `vllint.trainers`."""
