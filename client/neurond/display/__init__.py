"""Human-readable output: summary tables, progress bars and HTML reports."""
