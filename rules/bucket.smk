# How fast a bucket feeds this node, where the source or the export is at a URL.


rule measure_bucket:
    """Times the first epoch from the bucket and later ones from the cache, beside an object per image and LitData."""
    input:
        listing=needs("listing", rules.list_source),
        sample=needs("sample", rules.draw_sample),
    output:
        "results/cache/measure_bucket/{key}/done.json",
    log:
        "results/cache/measure_bucket/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/measure_bucket.py"
