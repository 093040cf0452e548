"""Finds and opens the media that rows name. Headers give size, frames and damage; a full decode is on request."""
