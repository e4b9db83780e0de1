"""All that a training job imports: pixels, stores, engines, `open_loader` and `Recorder`."""
