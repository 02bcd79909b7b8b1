"""The self-contained HTML page of `get.html_report`."""
