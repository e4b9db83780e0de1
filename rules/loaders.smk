# The loader study: screen each store, encoding and engine, then tune and confirm the finalists.


rule read_recipe:
    """Finds the steps of loaders.recipe, or the transform of your own loader, for every candidate to run."""
    output:
        "results/cache/read_recipe/{key}/done.json",
    log:
        "results/cache/read_recipe/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/read_recipe.py"


rule screen_loader:
    """Verifies the candidates that are not yet cached, and times them briefly in turns."""
    input:
        pack=needs("pack", rules.pack_store),
        sample=needs("sample", rules.draw_sample),
        recipe=needs("recipe", rules.read_recipe),
        references=needs("references", rules.encode_part, rules.describe_source),
    output:
        "results/cache/screen_loader/{key}/done.json",
    log:
        "results/cache/screen_loader/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/screen_loader.py"


rule tune_loader:
    """Lets each candidate's worker counts and batch sizes take turns, and profiles its best setting."""
    input:
        pack=needs("pack", rules.pack_store),
        sample=needs("sample", rules.draw_sample),
        recipe=needs("recipe", rules.read_recipe),
        references=needs("references", rules.encode_part, rules.describe_source),
    output:
        "results/cache/tune_loader/{key}/done.json",
    log:
        "results/cache/tune_loader/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/tune_loader.py"


checkpoint choose_finalists:
    """Chooses the finalists from the screening, and adds the jobs that pack, tune and confirm them."""
    input:
        screened=needs("screened", rules.screen_loader, rules.tune_loader),
        stores=needs("stores", rules.list_stores),
        sample=needs("sample", rules.draw_sample),
        recipe=needs("recipe", rules.read_recipe),
    output:
        "results/cache/choose_finalists/{key}/done.json",
    log:
        "results/cache/choose_finalists/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/choose_finalists.py"


rule confirm_finalists:
    """Times the finalists in turns at their best settings, until the intervals are narrow."""
    input:
        tuned=needs("tuned", rules.tune_loader),
        packs=needs("packs", rules.pack_store),
    output:
        "results/cache/confirm_finalists/{key}/done.json",
    log:
        "results/cache/confirm_finalists/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/confirm_finalists.py"


rule tabulate_loaders:
    """Ranks the candidates, fits their models, and writes the study's tables."""
    input:
        screened=needs("screened", rules.screen_loader, rules.tune_loader),
        stores=needs("stores", rules.list_stores),
        sample=needs("sample", rules.draw_sample),
        recipe=needs("recipe", rules.read_recipe),
        finalists=needs("finalists", rules.choose_finalists, rules.tune_loader, rules.confirm_finalists),
    output:
        "results/cache/tabulate_loaders/{key}/done.json",
    log:
        "results/cache/tabulate_loaders/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/tabulate_loaders.py"
