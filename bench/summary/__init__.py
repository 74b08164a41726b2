"""Makes tables and the headline chart from the benchmark's result files.

`files` reads them. `headline` picks the figures that the README leads with, `tables` prints Markdown, and `chart`
draws SVG.
"""
