# results/<name>/: copies of cached tables, and the report.

import re


rule publish_file:
    """Copies one cached file into results/<name>/."""
    input:
        done=lambda wildcards: wiring.wait_for(plan.published[wildcards.path].task),
        stamp=lambda wildcards: stamp_of(plan, wildcards.path),
    output:
        f"{VIEW}/{{path}}",
    log:
        f"{LOGS}/{{path}}.log",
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
    """Writes report.html, one page with every finding, figure and table."""
    input:
        results=wiring.target(*plan.default_targets),
        stamp=stamp_of(plan, REPORT),
    output:
        f"{VIEW}/{REPORT}",
    log:
        f"{LOGS}/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    script:
        "../scripts/report.py"
