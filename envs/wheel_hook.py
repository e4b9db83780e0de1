"""Hatch's build hook, which compiles the pixel kernel into the wheel. Without a compiler the wheel is pure Python."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "src")
        try:
            library = runpy.run_path(str(source / "feedbench/loading/pixels/kernel/build.py"))["build"]()
        except OSError as error:
            self.app.display_warning(f"feedbench: leaving out the pixel kernel, which needs a C compiler: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(library)] = str(library.relative_to(source))
            # The library does not use Python's interface, so the wheel suits every version.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
