"""`vllint stats`: the rows' lengths, an epoch's size, and what other limits would cost."""
