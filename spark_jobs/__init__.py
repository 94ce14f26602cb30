"""The data pipeline: PySpark jobs that read and write topics through Spark's Kafka connector."""
