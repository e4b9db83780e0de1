"""Numbers in, models out. No torch and no files."""
