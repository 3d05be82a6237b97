"""This package reads text files and workbooks as cells, and cells as roles and features."""
