"""CreateTopics, DeleteTopics and CreatePartitions. Only the controller serves them."""

from broker.call import Call
from broker.described_configs import topic_configs
from controller import topic_admin
from controller.candidate import Candidate
from controller.metadata import Topic
from controller.settings import LiveSettings
from protocol.errors import KafkaError
from protocol.messages import topics as wire


class Topics:
    def __init__(self, candidate: Candidate, settings: LiveSettings) -> None:
        self._candidate = candidate
        self._settings = settings

    async def create(
        self, call: Call, request: wire.CreateTopicsRequest
    ) -> wire.CreateTopicsResponse:
        try:
            results = await topic_admin.create(self._candidate.controller(), request)
        except KafkaError as error:
            results = {wanted.name: error for wanted in request.topics}
        return wire.CreateTopicsResponse(topics=[self._created(*item) for item in results.items()])

    async def grow(
        self, call: Call, request: wire.CreatePartitionsRequest
    ) -> wire.CreatePartitionsResponse:
        try:
            results = await topic_admin.grow(self._candidate.controller(), request)
        except KafkaError as error:
            results = {wanted.name: error for wanted in request.topics}
        return wire.CreatePartitionsResponse(
            results=[
                wire.GrownTopic(name=name, error_code=result.code, error_message=result.message)
                if isinstance(result, KafkaError)
                else wire.GrownTopic(name=name)
                for name, result in results.items()
            ]
        )

    async def delete(
        self, call: Call, request: wire.DeleteTopicsRequest
    ) -> wire.DeleteTopicsResponse:
        wanted = [*request.topics, *(wire.DeleteTopic(name=name) for name in request.topic_names)]
        try:
            controller = self._candidate.controller()
            results = await topic_admin.delete(controller, wanted, request.timeout_ms)
        except KafkaError as error:
            results = [error] * len(wanted)
        return wire.DeleteTopicsResponse(responses=list(map(_deleted, wanted, results)))

    def _created(
        self, name: str, result: tuple[Topic, dict[str, str]] | KafkaError
    ) -> wire.CreatedTopic:
        if isinstance(result, KafkaError):
            return wire.CreatedTopic(
                name=name, error_code=result.code, error_message=result.message
            )
        topic, own = result
        return wire.CreatedTopic(
            name=name,
            topic_id=topic.id,
            num_partitions=len(topic.partitions),
            replication_factor=len(topic.partitions[0].replicas),
            configs=[
                wire.CreatedConfig(
                    name=config.name,
                    value=config.value,
                    read_only=config.read_only,
                    config_source=config.config_source,
                    is_sensitive=config.is_sensitive,
                )
                for config in topic_configs(self._settings, own)
            ],
        )


def _deleted(wanted: wire.DeleteTopic, result: Topic | KafkaError) -> wire.DeletedTopic:
    if isinstance(result, Topic):
        return wire.DeletedTopic(name=result.name, topic_id=result.id)
    return wire.DeletedTopic(
        name=wanted.name,
        topic_id=wanted.topic_id,
        error_code=result.code,
        error_message=result.message,
    )
