import shutil
from pathlib import Path

import pytest

from neurond_models import kernels
from neurond_models.kernels.compiler import jit
from neurond_models.kernels.compiler.jit import get_cache_directory


@pytest.mark.parametrize("edited_file", ["__init__.py", "compiler/simd.py", "ops/matmul.py", "runtime/tape.py"])
def test_cache_directory_changes_when_any_kernel_source_is_edited(edited_file, tmp_path, monkeypatch):
    sources = tmp_path / "kernels"
    shutil.copytree(Path(kernels.__file__).parent, sources, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(jit, "__file__", str(sources / "compiler" / "jit.py"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    compute_cache_directory = get_cache_directory.__wrapped__

    original_directory = compute_cache_directory()
    assert compute_cache_directory() == original_directory
    with (sources / edited_file).open("a") as source_file:
        source_file.write("# edited\n")
    assert compute_cache_directory() != original_directory
