# The figures. Each reads published tables and never measures; its docstring is its caption in the report.


rule fig_dataset:
    """Sizes, formats and classes of the images that the audit kept."""
    input:
        manifest=shown("tables/manifest.parquet"),
        stamp=wiring.figure("dataset"),
    output:
        png=report(f"{VIEW}/figures/dataset.png", caption="figure.rst", category="audit"),
        pdf=f"{VIEW}/figures/dataset.pdf",
    log:
        f"{LOGS}/fig_dataset.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("dataset"),
    script:
        "../scripts/fig_dataset.py"


rule fig_annotation_times:
    """How long workers hovered over an image, and how often they then selected it, with 95% intervals."""
    input:
        annotation_times=shown("tables/annotation_times.csv"),
        annotation_totals=shown("tables/annotation_totals.csv"),
        stamp=wiring.figure("annotation_times"),
    output:
        png=report(f"{VIEW}/figures/annotation_times.png", caption="figure.rst", category="annotations"),
        pdf=f"{VIEW}/figures/annotation_times.pdf",
    log:
        f"{LOGS}/fig_annotation_times.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("annotation_times"),
    script:
        "../scripts/fig_annotation_times.py"


rule fig_workers:
    """A point for each worker. For up to 60, lines span the quartiles of their times."""
    input:
        workers=shown("tables/workers.csv"),
        stamp=wiring.figure("workers"),
    output:
        png=report(f"{VIEW}/figures/workers.png", caption="figure.rst", category="annotations"),
        pdf=f"{VIEW}/figures/workers.pdf",
    log:
        f"{LOGS}/fig_workers.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("workers"),
    script:
        "../scripts/fig_workers.py"


rule fig_filter:
    """The samples that each rule removed, and the share that each class keeps."""
    input:
        filter=shown("tables/filter.csv"),
        stamp=wiring.figure("filter"),
    output:
        png=report(f"{VIEW}/figures/filter.png", caption="figure.rst", category="annotations"),
        pdf=f"{VIEW}/figures/filter.pdf",
    log:
        f"{LOGS}/fig_filter.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("filter"),
    script:
        "../scripts/fig_filter.py"


rule fig_layouts:
    """Samples per second for each file and read pattern. A box marks the fastest file of a pattern; empty cells do not
    apply."""
    input:
        layouts=shown("tables/layouts.csv"),
        stamp=wiring.figure("layouts"),
    output:
        png=report(f"{VIEW}/figures/layouts.png", caption="figure.rst", category="layouts"),
        pdf=f"{VIEW}/figures/layouts.pdf",
    log:
        f"{LOGS}/fig_layouts.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("layouts"),
    script:
        "../scripts/fig_layouts.py"


rule fig_compression:
    """Each file's size against its fastest pattern for each way of reading, with 95% intervals. The upper left is
    best."""
    input:
        layouts=shown("tables/layouts.csv"),
        stamp=wiring.figure("compression"),
    output:
        png=report(f"{VIEW}/figures/compression.png", caption="figure.rst", category="layouts"),
        pdf=f"{VIEW}/figures/compression.pdf",
    log:
        f"{LOGS}/fig_compression.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("compression"),
    script:
        "../scripts/fig_compression.py"


rule fig_step_time:
    """The time of one training step. Points are medians of repeats, and whiskers their range. Lines are the chosen
    model with its 95% band: dotted where extrapolated, and faint where the points decide instead."""
    input:
        training_fits=shown("tables/training_fits.csv"),
        training_points=shown("tables/training_points.csv"),
        training_predictions=shown("tables/training_predictions.csv"),
        stamp=wiring.figure("step_time"),
    output:
        png=report(f"{VIEW}/figures/step_time.png", caption="figure.rst", category="training"),
        pdf=f"{VIEW}/figures/step_time.pdf",
    log:
        f"{LOGS}/fig_step_time.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("step_time"),
    script:
        "../scripts/fig_step_time.py"


rule fig_memory:
    """The peak memory of a step, and the usable part of the device. Points are medians of repeats, and whiskers their
    range. Lines are the chosen model with its 95% band: dotted where extrapolated, and faint where the points
    decide instead."""
    input:
        training_fits=shown("tables/training_fits.csv"),
        training_points=shown("tables/training_points.csv"),
        training_predictions=shown("tables/training_predictions.csv"),
        stamp=wiring.figure("memory"),
    output:
        png=report(f"{VIEW}/figures/memory.png", caption="figure.rst", category="training"),
        pdf=f"{VIEW}/figures/memory.pdf",
    log:
        f"{LOGS}/fig_memory.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("memory"),
    script:
        "../scripts/fig_memory.py"


rule fig_training_throughput:
    """Samples per second. Points are medians of repeats, and whiskers their range. Lines are the chosen model with its
    95% band: dotted where extrapolated, and faint where the points decide instead. A ring marks the best batch that
    fits into the memory."""
    input:
        training_fits=shown("tables/training_fits.csv"),
        training_points=shown("tables/training_points.csv"),
        training_predictions=shown("tables/training_predictions.csv"),
        stamp=wiring.figure("training_throughput"),
    output:
        png=report(f"{VIEW}/figures/training_throughput.png", caption="figure.rst", category="training"),
        pdf=f"{VIEW}/figures/training_throughput.pdf",
    log:
        f"{LOGS}/fig_training_throughput.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("training_throughput"),
    script:
        "../scripts/fig_training_throughput.py"


rule fig_methods:
    """Each method's best throughput over the baseline's, with its 95% interval. It pays above 1."""
    input:
        training_fits=shown("tables/training_fits.csv"),
        training_points=shown("tables/training_points.csv"),
        training_predictions=shown("tables/training_predictions.csv"),
        stamp=wiring.figure("methods"),
    output:
        png=report(f"{VIEW}/figures/methods.png", caption="figure.rst", category="training"),
        pdf=f"{VIEW}/figures/methods.pdf",
    log:
        f"{LOGS}/fig_methods.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("methods"),
    script:
        "../scripts/fig_methods.py"


rule fig_collectives:
    """Time against message size. Points are medians with the range of their repeats, and lines are the fits."""
    input:
        collectives=shown("tables/collectives.csv"),
        network_fits=shown("tables/network_fits.csv"),
        stamp=wiring.figure("collectives"),
    output:
        png=report(f"{VIEW}/figures/collectives.png", caption="figure.rst", category="network"),
        pdf=f"{VIEW}/figures/collectives.pdf",
    log:
        f"{LOGS}/fig_collectives.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("collectives"),
    script:
        "../scripts/fig_collectives.py"


rule fig_timeline:
    """One predicted iteration under each schedule: compute above, and the messages on the link below."""
    input:
        timeline=shown("tables/timeline.csv"),
        schedules=shown("tables/schedules.csv"),
        stamp=wiring.figure("timeline"),
    output:
        png=report(f"{VIEW}/figures/timeline.png", caption="figure.rst", category="network"),
        pdf=f"{VIEW}/figures/timeline.pdf",
    log:
        f"{LOGS}/fig_timeline.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("timeline"),
    script:
        "../scripts/fig_timeline.py"


rule fig_scaling:
    """One rank's iteration time over that of many, for DDP with the recommended cap and a fixed batch per rank."""
    input:
        scaling=shown("tables/scaling.csv"),
        stamp=wiring.figure("scaling"),
    output:
        png=report(f"{VIEW}/figures/scaling.png", caption="figure.rst", category="network"),
        pdf=f"{VIEW}/figures/scaling.pdf",
    log:
        f"{LOGS}/fig_scaling.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("scaling"),
    script:
        "../scripts/fig_scaling.py"


rule fig_sparsity:
    """Predicted iteration times with top-k, the density that compute can hide, and the ways to select values. The
    effect on accuracy is not modelled."""
    input:
        sparsity=shown("tables/sparsity.csv"),
        schedules=shown("tables/schedules.csv"),
        layer_densities=shown("tables/layer_densities.csv"),
        selection=shown("tables/selection.csv"),
        stamp=wiring.figure("sparsity"),
    output:
        png=report(f"{VIEW}/figures/sparsity.png", caption="figure.rst", category="network"),
        pdf=f"{VIEW}/figures/sparsity.pdf",
    log:
        f"{LOGS}/fig_sparsity.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("sparsity"),
    script:
        "../scripts/fig_sparsity.py"


rule fig_encodings:
    """The centre of three sampled pictures in each encoding, enlarged as a small training crop would be."""
    input:
        stores=shown("tables/stores.csv"),
        previews=shown("tables/previews.npz"),
        stamp=wiring.figure("encodings"),
    output:
        png=report(f"{VIEW}/figures/encodings.png", caption="figure.rst", category="convert"),
        pdf=f"{VIEW}/figures/encodings.pdf",
    log:
        f"{LOGS}/fig_encodings.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("encodings"),
    script:
        "../scripts/fig_encodings.py"


rule fig_throughput:
    """Each candidate's rate at its best setting, with 95% intervals. The finalists, above the line, ran side by side.
    The others ran earlier and briefly, so compare those only with each other."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        bottlenecks=shown("tables/bottlenecks.csv"),
        stamp=wiring.figure("throughput"),
    output:
        png=report(f"{VIEW}/figures/throughput.png", caption="figure.rst", category="loaders"),
        pdf=f"{VIEW}/figures/throughput.pdf",
    log:
        f"{LOGS}/fig_throughput.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("throughput"),
    script:
        "../scripts/fig_throughput.py"


rule fig_size_vs_speed:
    """Each candidate's rate against the disk that the whole dataset would take. Large marks are the finalists."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        bottlenecks=shown("tables/bottlenecks.csv"),
        stamp=wiring.figure("size_vs_speed"),
    output:
        png=report(f"{VIEW}/figures/size_vs_speed.png", caption="figure.rst", category="loaders"),
        pdf=f"{VIEW}/figures/size_vs_speed.pdf",
    log:
        f"{LOGS}/fig_size_vs_speed.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("size_vs_speed"),
    script:
        "../scripts/fig_size_vs_speed.py"


rule fig_worker_scaling:
    """The finalists' rates against workers: medians with their range, and the fitted lines."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        bottlenecks=shown("tables/bottlenecks.csv"),
        stamp=wiring.figure("worker_scaling"),
    output:
        png=report(f"{VIEW}/figures/worker_scaling.png", caption="figure.rst", category="loaders"),
        pdf=f"{VIEW}/figures/worker_scaling.pdf",
    log:
        f"{LOGS}/fig_worker_scaling.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("worker_scaling"),
    script:
        "../scripts/fig_worker_scaling.py"


rule fig_batch_time:
    """The finalists' time per batch against its size: medians with their range, and the fitted lines."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        bottlenecks=shown("tables/bottlenecks.csv"),
        stamp=wiring.figure("batch_time"),
    output:
        png=report(f"{VIEW}/figures/batch_time.png", caption="figure.rst", category="loaders"),
        pdf=f"{VIEW}/figures/batch_time.pdf",
    log:
        f"{LOGS}/fig_batch_time.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("batch_time"),
    script:
        "../scripts/fig_batch_time.py"


rule fig_bottleneck:
    """The finalists' processor time per sample by step, and their rates beside what would limit them."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        bottlenecks=shown("tables/bottlenecks.csv"),
        stamp=wiring.figure("bottleneck"),
    output:
        png=report(f"{VIEW}/figures/bottleneck.png", caption="figure.rst", category="loaders"),
        pdf=f"{VIEW}/figures/bottleneck.pdf",
    log:
        f"{LOGS}/fig_bottleneck.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("bottleneck"),
    script:
        "../scripts/fig_bottleneck.py"


rule fig_forecast:
    """The rate per accelerator that each part allows while the training loop runs, of which the lowest is the limit;
    and the forecast utilisation beside that of a consumer on this machine."""
    input:
        forecast=shown("tables/forecast.csv"),
        forecast_check=shown("tables/forecast_check.csv"),
        stamp=wiring.figure("forecast"),
    output:
        png=report(f"{VIEW}/figures/forecast.png", caption="figure.rst", category="advice"),
        pdf=f"{VIEW}/figures/forecast.pdf",
    log:
        f"{LOGS}/fig_forecast.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("forecast"),
    script:
        "../scripts/fig_forecast.py"
