"""`vllint dry-run`: give a sample of the rows to the user's own installed trainer."""
