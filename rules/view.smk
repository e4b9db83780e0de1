# results/<name>/: copies of cached tables, and the figures drawn from them.

import re


rule publish_file:
    input:
        done=lambda wildcards: wiring.wait_for(plan.published[wildcards.path].task),
        stamp=lambda wildcards: stamp_of(plan, wildcards.path),
    output:
        f"{plan.view}/{{path}}",
    log:
        f"results/cache/logs/{plan.view.name}/{{path}}.log",
    wildcard_constraints:
        path="|".join(map(re.escape, plan.published)) or "nothing",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        source=lambda wildcards: plan.published[wildcards.path].source,
    shell:
        "cp {params.source:q} {output:q}.partial 2> {log:q} && mv {output:q}.partial {output:q}"


rule report:
    input:
        results=wiring.target(*plan.default_targets),
        stamp=stamp_of(plan, REPORT),
    output:
        f"{plan.view}/{REPORT}",
    log:
        f"results/cache/logs/{plan.view.name}/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    script:
        "../scripts/write_report.py"


# The export is the user's data. Snakemake deletes outputs before a rerun, so it is shown only a marker.
rule export:
    input:
        done=wiring.export,
        stamp=stamp_of(plan, EXPORT),
    output:
        f"results/cache/logs/{plan.view.name}/export.done",
    log:
        f"results/cache/logs/{plan.view.name}/export.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        link=lambda _: str(plan.view / EXPORT),
    script:
        "../scripts/link_export.py"
