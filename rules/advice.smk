# From the studies to a decision: what each encoding costs, the recommendation, and the forecast with its check.


rule measure_quality:
    """Compares the same crops of the source and of each encoding, at the size that a model is given."""
    input:
        sample=needs("sample", rules.draw_sample),
        parts=needs("parts", rules.encode_part),
        recipe=needs("recipe", rules.read_recipe),
    output:
        "results/cache/measure_quality/{key}/done.json",
    log:
        "results/cache/measure_quality/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/measure_quality.py"


rule check_forecast:
    """Feeds the main options to stand-ins for a node's accelerators, and measures how long they wait."""
    input:
        loaders=needs("loaders", rules.tabulate_loaders),
        finalists=needs("finalists", rules.choose_finalists, rules.tune_loader, rules.confirm_finalists),
        training=needs("training", rules.fit_training, rules.fit_training_logs),
    output:
        "results/cache/check_forecast/{key}/done.json",
    log:
        "results/cache/check_forecast/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/check_forecast.py"


rule recommend_loader:
    """Lays out the options from the least loss to the most speed, chooses one, and says why in three sentences."""
    input:
        loaders=needs("loaders", rules.tabulate_loaders),
        quality=needs("quality", rules.measure_quality),
        check=needs("check", rules.check_forecast),
        recipe=needs("recipe", rules.read_recipe),
        training=needs("training", rules.fit_training, rules.fit_training_logs),
    output:
        "results/cache/recommend_loader/{key}/done.json",
    log:
        "results/cache/recommend_loader/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/recommend_loader.py"


rule make_forecast:
    """Forecasts what compute, the network, the loader and a bucket allow on each count of accelerators."""
    input:
        sample=needs("sample", rules.draw_sample),
        loaders=needs("loaders", rules.tabulate_loaders),
        recommendation=needs("recommendation", rules.recommend_loader),
        network=needs("network", rules.predict_schedules),
        bucket=needs("bucket", rules.measure_bucket),
    output:
        "results/cache/make_forecast/{key}/done.json",
    log:
        "results/cache/make_forecast/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/make_forecast.py"


rule list_in_place:
    """Lists the quarantined and filtered samples, for a loader that reads the source where it lies."""
    input:
        listing=needs("listing", rules.list_source),
        manifest=needs("manifest", rules.merge_audit),
        filter=needs("filter", rules.filter_samples),
    output:
        "results/cache/list_in_place/{key}/done.json",
    log:
        "results/cache/list_in_place/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/list_in_place.py"
