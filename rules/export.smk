# The whole filtered dataset in the chosen form.


checkpoint choose_export:
    """Settles the export's store, encoding and folder, and adds a job for each shard."""
    input:
        listing=needs("listing", rules.list_source),
        manifest=needs("manifest", rules.merge_audit),
        filter=needs("filter", rules.filter_samples),
        loaders=needs("loaders", rules.tabulate_loaders),
        recommendation=needs("recommendation", rules.recommend_loader),
    output:
        "results/cache/choose_export/{key}/done.json",
    log:
        "results/cache/choose_export/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/choose_export.py"


rule export_shard:
    """Encodes one shard of the export, writes it and reads it back."""
    output:
        "results/cache/export_shard/{key}/done.json",
    log:
        "results/cache/export_shard/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/export_shard.py"


rule finish_export:
    """Completes the export, and writes the description without which no loader opens it."""
    input:
        choice=needs("choice", rules.choose_export, rules.export_shard),
    output:
        "results/cache/finish_export/{key}/done.json",
    log:
        "results/cache/finish_export/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/finish_export.py"


# The export is the user's data. Snakemake deletes outputs before a rerun, so it is shown only a marker.
rule export:
    """Writes the whole filtered dataset in the recommended or the named form, and links results/<name>/export to it."""
    input:
        done=wiring.export,
        stamp=stamp_of(plan, EXPORT),
    output:
        f"{LOGS}/export.done",
    log:
        f"{LOGS}/export.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        link=lambda _: str(plan.view / EXPORT),
    script:
        "../scripts/export.py"
