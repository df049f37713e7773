"""Read the rows and columns of CSV, TSV and Parquet files."""
