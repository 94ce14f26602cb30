"""Where results and rejected records go: folders of Parquet, and topics."""
