# Crowd annotations: the records, what they say about the workers, and the filter.


rule read_annotations:
    """Reads the records from an FFCV file, a table or XML files into one shape."""
    output:
        "results/cache/read_annotations/{key}/done.json",
    log:
        "results/cache/read_annotations/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/read_annotations.py"


rule summarise_workers:
    """Gives each worker's times and selection rate, and flags the implausible ones."""
    input:
        records=needs("records", rules.read_annotations),
    output:
        "results/cache/summarise_workers/{key}/done.json",
    log:
        "results/cache/summarise_workers/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/summarise_workers.py"


rule filter_samples:
    """Matches the records to the images, and lists the samples that the filter's rules remove."""
    input:
        records=needs("records", rules.read_annotations),
        listing=needs("listing", rules.list_source),
        workers=needs("workers", rules.summarise_workers),
    output:
        "results/cache/filter_samples/{key}/done.json",
    log:
        "results/cache/filter_samples/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/filter_samples.py"


rule list_selected:
    """Lists the samples that pass both the filter and the audit."""
    input:
        filter=needs("filter", rules.filter_samples),
        manifest=needs("manifest", rules.merge_audit),
        records=needs("records", rules.read_annotations),
    output:
        "results/cache/list_selected/{key}/done.json",
    log:
        "results/cache/list_selected/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/list_selected.py"
