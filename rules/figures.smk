# The figures. Each reads published tables and never measures; its docstring is its caption in the report.


rule fig_dataset:
    """Shows the sizes, the formats and the classes of the images that the audit kept."""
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
    """Shows how long workers hovered over an image, and how often they then selected it. Whiskers are 95% intervals."""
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
    """Shows how often each worker selected an image, against their median time and their number of records. With up to
    60 workers, a line spans the middle half of each one's times."""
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
    """Shows how many samples each rule of the filter removed, and the share that each class keeps."""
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
    """Shows the samples per second of each HDF5 file under each read pattern. A box marks the fastest file of a
    pattern, and a cell is empty where the pattern does not apply."""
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
    """Shows each HDF5 file's size against the rate of its fastest pattern, for each way of reading. Whiskers are 95%
    intervals, and the best files lie at the upper left."""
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
    """Shows the time of one training step against the batch size. Points are the medians of the repeats, and whiskers
    show their range. Lines show the chosen model with its 95% band; they are dotted where they extrapolate, and faint
    where the points decide instead."""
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
    """Shows the peak memory of a training step against the batch size, and the usable memory of the device where it is
    known. Points are measurements. Lines show the fitted model, with a 95% band where it fits well, and are dotted
    where they extrapolate."""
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
    """Shows the samples per second of training against the batch size. Points are the medians of the repeats, and
    whiskers show their range. Lines show the chosen model with its 95% band; they are dotted where they extrapolate,
    and faint where the points decide instead. A ring marks the best batch that fits into the memory."""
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
    """Shows the best throughput of each memory-saving method, divided by that of the baseline, with its 95% interval. A
    method pays where its bar passes 1."""
    input:
        training_fits=shown("tables/training_fits.csv"),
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
    """Shows the time of each collective operation against the size of its message. Points are medians, whiskers show
    the range of the repeats, and lines are the fitted models."""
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
    """Shows one predicted training iteration under each schedule. The upper bar of a schedule is the computation, and
    the lower bar holds the messages on the link."""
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
    """Shows the predicted efficiency of DDP as ranks are added, with the recommended bucket cap and a fixed batch per
    rank. The efficiency is the iteration time of one rank, divided by that of many."""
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
    """Shows the predicted iteration time when only the largest gradient values are sent (top-k), and the density whose
    messages the computation can hide. Where the ways to select the values were timed, it compares them too. The effect
    on accuracy is not modelled."""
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
    """Shows the centre of up to three sampled pictures in each encoding, enlarged as a small training crop would be."""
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


rule fig_quality:
    """Shows how the crops of each encoding differ from the same crops of the source, at the delivered size. Whiskers
    are 95% intervals. A model that is trained on blurred crops may lose more or less than this suggests."""
    input:
        quality=shown("tables/quality.csv"),
        stamp=wiring.figure("quality"),
    output:
        png=report(f"{VIEW}/figures/quality.png", caption="figure.rst", category="convert"),
        pdf=f"{VIEW}/figures/quality.pdf",
    log:
        f"{LOGS}/fig_quality.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("quality"),
    script:
        "../scripts/fig_quality.py"


rule fig_throughput:
    """Shows each loader candidate's rate at its best setting, with its 95% interval. The finalists, above the dashed
    line, ran side by side. The others ran earlier and briefly, so compare those only with each other."""
    input:
        ranking=shown("tables/ranking.csv"),
        loaders=shown("tables/loaders.csv"),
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
    """Shows each loader candidate's rate against the disk space that the whole dataset would take. The large marks are
    the finalists."""
    input:
        ranking=shown("tables/ranking.csv"),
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
    """Shows each finalist's rate against its number of workers. Points are medians, whiskers show the range of the
    repeats, and lines are the fitted models."""
    input:
        ranking=shown("tables/ranking.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        loaders=shown("tables/loaders.csv"),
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
    """Shows each finalist's time per batch against the batch size. Points are medians, whiskers show the range of the
    repeats, and lines are the fitted models."""
    input:
        ranking=shown("tables/ranking.csv"),
        loader_fits=shown("tables/loader_fits.csv"),
        loaders=shown("tables/loaders.csv"),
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
    """Shows the steps in which each finalist spends its processor time, and its rate beside the rates that bare
    decoding and the disk would allow."""
    input:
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
    """Shows the utilisation that each option allows, against the cores that an accelerator has. Lines are dashed
    beyond the cores that were measured. Rings are measurements with a simulated training loop on this machine."""
    input:
        utilisation=shown("tables/utilisation.csv"),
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
