# The network study: the time of collectives, and the schedules that follow for a model.


rule measure_collectives:
    """Times all-reduce and all-gather among a number of ranks on this machine."""
    output:
        "results/cache/measure_collectives/{key}/done.json",
    log:
        "results/cache/measure_collectives/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/measure_collectives.py"


rule profile_gradients:
    """Records when each of the model's gradients is ready, and times the selection of their largest values."""
    output:
        "results/cache/profile_gradients/{key}/done.json",
    log:
        "results/cache/profile_gradients/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/profile_gradients.py"


rule fit_network:
    """Fits the time of each collective against the message size, from logs, a preset or the local ranks."""
    input:
        measured=needs("measured", rules.measure_collectives),
    output:
        "results/cache/fit_network/{key}/done.json",
    log:
        "results/cache/fit_network/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/fit_network.py"


rule predict_schedules:
    """Predicts an iteration under each schedule, the best bucket size for DDP, and how training scales."""
    input:
        fits=needs("fits", rules.fit_network),
        profile=needs("profile", rules.profile_gradients),
    output:
        "results/cache/predict_schedules/{key}/done.json",
    log:
        "results/cache/predict_schedules/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/predict_schedules.py"
