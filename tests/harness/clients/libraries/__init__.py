"""kafka-python, confluent-kafka and aiokafka behind one surface, so a test runs with each."""
