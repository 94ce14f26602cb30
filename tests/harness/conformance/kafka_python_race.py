"""A race within kafka-python 3.0.13, which leaves a consumer idle on any broker.

Its constructor has another thread ask for metadata, and only then names its topics. If it names
them while that request is under way, the answer counts as theirs too. A consumer without a group
then has no partitions until the next refresh, five minutes later.
"""

from threading import Event

from kafka.cluster import ClusterMetadata
from kafka.coordinator.consumer import ConsumerCoordinator


def force():
    """Makes every consumer's two threads run in that order. Nothing else changes."""
    construct = ConsumerCoordinator.__init__

    def construct_in_order(coordinator, client, *arguments, **settings):
        _name_topics_during_a_request(client.cluster)
        construct(coordinator, client, *arguments, **settings)

    ConsumerCoordinator.__init__ = construct_in_order


def _name_topics_during_a_request(cluster):
    asked, named = Event(), Event()
    make_request, set_topics = cluster.metadata_request, cluster.set_topics

    def make_request_and_wait():
        request = make_request()
        asked.set()
        named.wait()
        return request

    def wait_and_set_topics(topics):
        asked.wait()
        update = set_topics(topics)
        named.set()
        return update

    cluster.metadata_request, cluster.set_topics = make_request_and_wait, wait_and_set_topics


def mend():
    """Makes a client ask again for the topics that it named too late for a request."""
    make_request, update = ClusterMetadata.metadata_request, ClusterMetadata.update_metadata

    def make_request_and_remember(cluster):
        cluster.named_in_time = set(cluster._topics)
        return make_request(cluster)

    def update_and_ask_again(cluster, response):
        update(cluster, response)
        if cluster._topics - cluster.named_in_time:
            cluster.request_update()

    ClusterMetadata.metadata_request = make_request_and_remember
    ClusterMetadata.update_metadata = update_and_ask_again
