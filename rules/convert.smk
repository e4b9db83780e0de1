# The benchmark's sample, in every encoding and store that is a candidate.


rule draw_sample:
    """Draws the seeded sample of images that the benchmarks use."""
    input:
        listing=needs("listing", rules.list_source),
        filter=needs("filter", rules.filter_samples),
    output:
        "results/cache/draw_sample/{key}/done.json",
    log:
        "results/cache/draw_sample/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/draw_sample.py"
