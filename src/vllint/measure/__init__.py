"""Sample to Measurement: what training would make of a row."""
