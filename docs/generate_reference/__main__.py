"""Write every generated page. Run `python -m docs.generate_reference` in the repository root."""

from . import FILE_NAMES, OUTPUT_DIRECTORY, render_page

for file_name in FILE_NAMES:
    (OUTPUT_DIRECTORY / file_name).write_text(render_page(file_name))
