"""The jobs' access to Spark: its driver, its SQL, and the JVM's clients for Kafka and for files."""
