"""Planning, caching and running the work. Snakemake sees it through `wiring`."""
