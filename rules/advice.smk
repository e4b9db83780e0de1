# From the studies to a decision: the recommendation, and the forecast with its check.


rule recommend_loader:
    """Chooses the loader to use within the user's limits, and says why in three sentences."""
    input:
        loaders=needs("loaders", rules.tabulate_loaders),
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


rule check_forecast:
    """Feeds each finalist to stand-ins for a node's accelerators, and measures how long they wait."""
    input:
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


rule make_forecast:
    """Forecasts what compute, the network and the loader allow on each count of accelerators."""
    input:
        loaders=needs("loaders", rules.tabulate_loaders),
        recommendation=needs("recommendation", rules.recommend_loader),
        check=needs("check", rules.check_forecast),
        network=needs("network", rules.predict_schedules),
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
