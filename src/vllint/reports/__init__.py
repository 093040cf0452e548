"""The result of a scan: its verdict, its baseline, and the formats that it is written in."""
