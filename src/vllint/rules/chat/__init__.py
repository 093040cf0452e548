"""Rules for the turns and the text of a conversation."""
