"""The report: a self-contained HTML page, and maps of one hop."""
