class VllintError(Exception):
    """vllint could not do its job. The command line prints the message as one line and exits 2."""
