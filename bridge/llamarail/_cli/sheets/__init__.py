"""Tables as people save them: CSV, TSV and Excel's workbooks."""
