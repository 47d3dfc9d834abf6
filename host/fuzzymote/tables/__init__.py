"""Reading and writing tables, with detection of their format, layout, numbers and times."""
