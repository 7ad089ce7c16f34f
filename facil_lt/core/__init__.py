"""What every layer shares: errors, files, seeds, devices, settings and the record."""
