"""The build hook of `neurond-client`, which adds the modules of `neurond_models` that the SDK imports."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MODULE_PATTERNS = (
    "*.py",
    "py.typed",
    "values/*.py",
    "features/**/*.py",
)


class ModelsBuildHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution has its own copy.
        source_directory = root if (root / "PKG-INFO").exists() else root.parent / "models"
        for pattern in _MODULE_PATTERNS:
            for path in (source_directory / "neurond_models").glob(pattern):
                build_data["force_include"][str(path)] = path.relative_to(source_directory).as_posix()
