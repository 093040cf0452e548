"""Rules about the quality of data that trains without a fault. They are off until selected."""
