"""What every other package uses: settings, findings, errors and file access."""
