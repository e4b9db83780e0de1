# How fast a bucket feeds this node, where the source is at a URL.


rule measure_bucket:
    """Times fetching the sample from the bucket, and training from an object per image."""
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
