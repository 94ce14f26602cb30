// KafkaJS, whose only codec is gzip.

const readline = require("node:readline");
const kafkajs = require("kafkajs");

const kafka = new kafkajs.Kafka({
  brokers: process.argv[2].split(","),
  logLevel: kafkajs.logLevel.NOTHING, // it would log to standard output
});
const admin = kafka.admin();
const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;

const acl = (topic, principal) => ({
  resourceType: kafkajs.AclResourceTypes.TOPIC,
  resourceName: topic,
  resourcePatternType: kafkajs.ResourcePatternTypes.LITERAL,
  principal,
  host: "*",
  operation: kafkajs.AclOperationTypes.READ,
  permissionType: kafkajs.AclPermissionTypes.ALLOW,
});

const calls = {
  async version() {
    return [require("kafkajs/package.json").version];
  },
  async copy(source, target, groupId, codec, count) {
    const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
    const producer = kafka.producer({ createPartitioner });
    const compression = kafkajs.CompressionTypes[{ none: "None", gzip: "GZIP" }[codec]];
    await producer.connect();
    await consumer.subscribe({ topics: [source], fromBeginning: true });
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
      const eachBatch = async ({ batch: { partition, messages } }) => {
        const copies = messages.map((message) => ({ ...message, partition }));
        await producer.send({ topic: target, compression, messages: copies });
        if ((count -= messages.length) <= 0) resolve();
      };
      consumer.run({ eachBatch }).catch(reject);
    });
    await consumer.disconnect(); // waits for the last batch's commit
    await producer.disconnect();
  },
  async transact(topic) {
    const producer = kafka.producer({ createPartitioner, transactionalId: topic });
    await producer.connect();
    for (const [value, end] of [["aborted", "abort"], ["kept", "commit"]]) {
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: [{ value }] });
      await transaction[end]();
    }
    await producer.disconnect();
  },
  async cluster() {
    const { clusterId, controller, brokers } = await admin.describeCluster();
    return [clusterId, controller, ...brokers.map(({ host, port }) => `${host}:${port}`).sort()];
  },
  async create_topic(topic, numPartitions, replicationFactor) {
    const topics = [{ topic, numPartitions, replicationFactor }];
    // It waits for leaders without allowing for brokers that have not heard of the topic yet.
    if (!(await admin.createTopics({ topics, waitForLeaders: false }))) return ["error", 36];
  },
  async grow_topic(topic, count) {
    await admin.createPartitions({ topicPartitions: [{ topic, count }] });
  },
  async delete_topic(topic) {
    await admin.deleteTopics({ topics: [topic] });
  },
  topics: () => admin.listTopics(),
  async leaders(topic) {
    const [{ partitions }] = (await admin.fetchTopicMetadata({ topics: [topic] })).topics;
    return partitions.sort((a, b) => a.partitionId - b.partitionId).map((each) => each.leader);
  },
  async config(kind, resource, name) {
    const type = kafkajs.ConfigResourceTypes[kind];
    const resources = [{ type, name: `${resource}`, configNames: [name] }];
    return [(await admin.describeConfigs({ resources })).resources[0].configEntries[0].configValue];
  },
  async set_config(topic, name, value) {
    const type = kafkajs.ConfigResourceTypes.TOPIC;
    const configEntries = [{ name, value: `${value}` }];
    await admin.alterConfigs({ resources: [{ type, name: topic, configEntries }] });
  },
  async bounds(topic) {
    const [{ low, high }] = await admin.fetchTopicOffsets(topic);
    return [low, high];
  },
  async delete_records(topic, offset) {
    await admin.fetchTopicOffsets(topic); // it looks for leaders only among the topics it knows
    await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: `${offset}` }] });
  },
  async groups() {
    return (await admin.listGroups()).groups.map((each) => each.groupId);
  },
  async group(groupId) {
    const [{ state, members }] = (await admin.describeGroups([groupId])).groups;
    return [state, ...members.map((each) => each.clientId)];
  },
  async offset(groupId, topic) {
    return [(await admin.fetchOffsets({ groupId, topics: [topic] }))[0].partitions[0].offset];
  },
  async set_offset(groupId, topic, offset) {
    await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset: `${offset}` }] });
  },
  async delete_group(groupId) {
    await admin.deleteGroups([groupId]);
  },
  async create_acl(topic, user) {
    await admin.createAcls({ acl: [acl(topic, user)] });
  },
  async acl_users(topic) {
    const { resources } = await admin.describeAcls(acl(topic));
    return resources.flatMap((resource) => resource.acls.map((each) => each.principal));
  },
  async delete_acls(topic) {
    const { filterResponses } = await admin.deleteAcls({ filters: [acl(topic)] });
    return filterResponses[0].matchingAcls.map((each) => each.principal);
  },
  async reassign(topic, ...replicas) {
    const partitionAssignment = [{ partition: 0, replicas }];
    await admin.alterPartitionReassignments({ topics: [{ topic, partitionAssignment }] });
  },
  async reassigning() {
    return (await admin.listPartitionReassignments({})).topics.map((each) => each.name);
  },
};

const codeOf = (error) =>
  error && (error.code ?? error.groups?.[0].errorCode ?? codeOf(error.errors?.[0] ?? error.cause));

async function main() {
  await admin.connect();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...words] = line.split(" ").map((word) => (/^\d+$/.test(word) ? +word : word));
    const result = await calls[name](...words).catch((error) => {
      console.error(error);
      return ["error", codeOf(error)];
    });
    console.log((result ?? []).join(" "));
  }
  await admin.disconnect();
}

main();
