"""One self-contained page, for one or more sweeps or for a table.

Python decides all that a page says and shows. The templates only lay that out.
"""
