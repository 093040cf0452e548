"""Size, frames and damage from headers; a full decode only on request."""
