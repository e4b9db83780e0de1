# The targets that users name. Each stands for the tables and figures of one study.


rule audit:
    """Decodes every image, and lists the broken and the identical ones."""
    input:
        wiring.target("audit"),


rule annotations:
    """Filters the images by their crowd annotations, and describes the workers."""
    input:
        wiring.target("annotations"),


rule convert:
    """Writes a sample of the images in every store and encoding."""
    input:
        wiring.target("convert"),


rule loaders:
    """Verifies, times and ranks every way of loading the images."""
    input:
        wiring.target("loaders"),


rule layouts:
    """Compares HDF5 layouts, codecs and ways of reading."""
    input:
        wiring.target("layouts"),


rule training:
    """Fits step time and memory, and tells which batch size and memory-saving method pay."""
    input:
        wiring.target("training"),


rule network:
    """Fits the time of collectives, and predicts how data-parallel training scales."""
    input:
        wiring.target("network"),


rule advice:
    """Recommends a loader, and forecasts how well it feeds the accelerators."""
    input:
        wiring.target("advice"),


rule in_place:
    """Lists what a loader must leave out when it reads the images where they lie."""
    input:
        wiring.target("in_place"),
