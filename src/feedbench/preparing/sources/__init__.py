"""The sources of images, the one decoder, the audit and the benchmark sample."""
