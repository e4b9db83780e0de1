# A rule per stage. The key names a folder of the cache, whose settings.json holds the task's inputs and cost.

for stage in wiring.stages:
    if stage.kind == "checkpoint":

        checkpoint:
            name:
                stage.name
            input:
                wiring.inputs(stage),
            output:
                f"results/cache/{stage.name}/{{key}}/done.json",
            log:
                f"results/cache/{stage.name}/{{key}}/log.txt",
            localrule: True
            conda:
                ENVIRONMENT
            threads: 1
            resources:
                **wiring.resources(stage),
            params:
                stage=stage.name,
            script:
                "../scripts/run_task.py"

    else:

        rule:
            name:
                stage.name
            input:
                wiring.inputs(stage),
            output:
                f"results/cache/{stage.name}/{{key}}/done.json",
            log:
                f"results/cache/{stage.name}/{{key}}/log.txt",
            localrule: wiring.is_local(stage)
            conda:
                ENVIRONMENT
            threads: wiring.threads(stage)
            resources:
                **wiring.resources(stage),
            params:
                stage=stage.name,
            script:
                "../scripts/run_task.py"
