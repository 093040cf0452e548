"""`vllint scan`: lint each row, and then each dataset as a whole."""
