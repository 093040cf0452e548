"""`vllint fix`: repair rows, and write them back without touching any other byte."""
