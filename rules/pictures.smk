# The contact sheet: a few pictures as they were decoded, with their labels.


rule gather_pictures:
    """Decodes a few pictures of every split, of many classes and of each kind of file into thumbnails."""
    input:
        listing=needs("listing", rules.list_source),
        manifest=needs("manifest", rules.merge_audit),
    output:
        "results/cache/gather_pictures/{key}/done.json",
    log:
        "results/cache/gather_pictures/{key}/log.txt",
    conda:
        ENVIRONMENT
    threads: planned_cores
    resources:
        **SHARED_MACHINE,
    script:
        "../scripts/gather_pictures.py"


rule fig_contact_sheet:
    """Shows pictures as a loader will get them, each under its label, so that a misread shows at a glance."""
    input:
        contact_sheet=shown("tables/contact_sheet.parquet"),
        stamp=wiring.figure("contact_sheet"),
    output:
        png=report(f"{VIEW}/figures/contact_sheet.png", caption="figure.rst", category="audit"),
        pdf=f"{VIEW}/figures/contact_sheet.pdf",
    log:
        f"{LOGS}/fig_contact_sheet.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **SMALL,
    params:
        caption=wiring.caption("contact_sheet"),
    script:
        "../scripts/fig_contact_sheet.py"
