"""Words, tables, figures and the report. They read the store and decide nothing."""
