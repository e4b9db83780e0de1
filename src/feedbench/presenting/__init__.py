"""What a person reads: the figures, the report and the terminal's summary."""
