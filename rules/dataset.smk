# The source: what it holds, and which of its images can be used.


rule make_demo:
    """Makes the demo's pictures and its synthetic annotations. The planner does this itself, unless it is forced."""
    output:
        "results/cache/make_demo/{key}/done.json",
    log:
        "results/cache/make_demo/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/make_demo.py"


rule list_source:
    """Lists the images and their labels. The planner does this itself, since the shards follow from the listing."""
    output:
        "results/cache/list_source/{key}/done.json",
    log:
        "results/cache/list_source/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/list_source.py"


rule audit_shard:
    """Decodes every image of one shard, and gives each a verdict."""
    input:
        listing=needs("listing", rules.list_source),
    output:
        "results/cache/audit_shard/{key}/done.json",
    log:
        "results/cache/audit_shard/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/audit_shard.py"


rule merge_audit:
    """Joins the verdicts into the manifest, and lists the quarantined and the identical files."""
    input:
        listing=needs("listing", rules.list_source),
        shards=needs("shards", rules.audit_shard),
    output:
        "results/cache/merge_audit/{key}/done.json",
    log:
        "results/cache/merge_audit/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/merge_audit.py"
