# The training study: step time and memory against the batch size, from logs or from a profile.


rule profile_training:
    """Times real training steps and finds their peak memory, for each memory-saving method and batch size."""
    output:
        "results/cache/profile_training/{key}/done.json",
    log:
        "results/cache/profile_training/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/profile_training.py"


rule fit_training:
    """Fits step time and memory to the profile, and says whether each method pays."""
    input:
        profile=needs("profile", rules.profile_training),
    output:
        "results/cache/fit_training/{key}/done.json",
    log:
        "results/cache/fit_training/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/fit_training.py"


rule fit_training_logs:
    """Fits step time and memory to the user's training logs, and says whether each method pays."""
    output:
        "results/cache/fit_training_logs/{key}/done.json",
    log:
        "results/cache/fit_training_logs/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/fit_training_logs.py"
