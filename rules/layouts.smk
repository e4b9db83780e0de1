# The HDF5 layout study: how the layout, the codec and the library change a file's size and its speed of reading.


rule gather_arrays:
    """Draws a seeded sample of the user's arrays and labels, which every written HDF5 file then holds."""
    output:
        "results/cache/gather_arrays/{key}/done.json",
    log:
        "results/cache/gather_arrays/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/gather_arrays.py"


rule make_thumbnails:
    """Makes thumbnails of the sampled images, which the HDF5 files hold when no arrays are given."""
    input:
        sample=needs("sample", rules.draw_sample),
    output:
        "results/cache/make_thumbnails/{key}/done.json",
    log:
        "results/cache/make_thumbnails/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/make_thumbnails.py"


rule write_layout:
    """Writes the samples into an HDF5 file for each library, layout and codec that is not yet cached, and times that."""
    input:
        data=needs("data", rules.gather_arrays, rules.make_thumbnails),
    output:
        "results/cache/write_layout/{key}/done.json",
    log:
        "results/cache/write_layout/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/write_layout.py"


rule inspect_layout:
    """Finds the layout and the codec of a user's own HDF5 file, and checks that each array has a label."""
    output:
        "results/cache/inspect_layout/{key}/done.json",
    log:
        "results/cache/inspect_layout/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/inspect_layout.py"


rule read_layout:
    """Times each read pattern on the HDF5 files that are not yet cached, in turns, and checks what it delivers."""
    input:
        file=needs("file", rules.write_layout, rules.inspect_layout),
        data=needs("data", rules.gather_arrays, rules.make_thumbnails),
    output:
        "results/cache/read_layout/{key}/done.json",
    log:
        "results/cache/read_layout/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: all_cores
    resources:
        **WHOLE_MACHINE,
    script:
        "../scripts/read_layout.py"


rule rank_layouts:
    """Joins the measurements into tables, and names the best file for each way of reading."""
    input:
        readings=needs("readings", rules.read_layout),
    output:
        "results/cache/rank_layouts/{key}/done.json",
    log:
        "results/cache/rank_layouts/{key}/log.txt",
    localrule: True
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/rank_layouts.py"
