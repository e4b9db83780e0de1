"""The keys under `export`."""

from pydantic import Field

from feedbench.preparing.encoding.names import EncodingName, StoreName
from feedbench.sections import OutputLocation, Section


class ExportConfig(Section):
    """The `export` target."""

    dir: OutputLocation | None = None
    """The folder or URL that holds the exports. Default: results/exports."""
    store: StoreName | None = None
    """Default: the recommended store."""
    encoding: EncodingName | None = None
    """Default: the recommended encoding."""
    shard_samples: int = Field(8192, ge=1, le=1_000_000)
    """The most samples in a shard."""
