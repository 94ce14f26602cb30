"""A small local Spark with its own Kafka connector."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import pyspark
from pyspark.sql import SparkSession

from tests.harness.java import jars, java
from tests.harness.servers.kafka import VERSION as KAFKA_VERSION


def connector_jars() -> Path:
    """The folder with the connector, and what it needs that pyspark does not bring."""
    artifacts = (
        f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}",
        f"org.apache.spark:spark-token-provider-kafka-0-10_2.13:{pyspark.__version__}",
        f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}",
        "org.apache.commons:commons-pool2:2.13.1",
    )
    return jars("spark-connector", artifacts, transitive=False)


@contextmanager
def spark_session(directory: Path) -> Iterator[SparkSession]:
    """A session that keeps its files in `directory`. Its JVM ends when this process does."""
    java()
    settings: dict[str, Any] = {
        "spark.master": "local[2]",
        "spark.driver.extraClassPath": str(connector_jars() / "*"),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(directory),
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"):
        session = SparkSession.builder.config(map=settings).getOrCreate()
    with session:
        yield session
