"""The studies. Each stage takes its settings, its input paths and its output folder."""
