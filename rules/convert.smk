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


rule describe_source:
    """Makes the thumbnails against which the baseline is verified."""
    input:
        sample=needs("sample", rules.draw_sample),
    output:
        "results/cache/describe_source/{key}/done.json",
    log:
        "results/cache/describe_source/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/describe_source.py"


rule encode_part:
    """Encodes one part of the sample, and measures what the encoding loses."""
    input:
        sample=needs("sample", rules.draw_sample),
    output:
        "results/cache/encode_part/{key}/done.json",
    log:
        "results/cache/encode_part/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/encode_part.py"


rule pack_store:
    """Writes the parts of one encoding into one store, and reads them back."""
    input:
        sample=needs("sample", rules.draw_sample),
        parts=needs("parts", rules.encode_part),
    output:
        "results/cache/pack_store/{key}/done.json",
    log:
        "results/cache/pack_store/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/pack_store.py"


rule list_stores:
    """Lists each store's size, time and quality, and scales them to the whole dataset."""
    input:
        sample=needs("sample", rules.draw_sample),
        parts=needs("parts", rules.encode_part),
        packs=needs("packs", rules.pack_store),
    output:
        "results/cache/list_stores/{key}/done.json",
    log:
        "results/cache/list_stores/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/list_stores.py"
