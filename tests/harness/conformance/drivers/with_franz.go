// franz-go, with its admin package kadm.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const rate = "producer_byte_rate"

var (
	ctx   = context.Background()
	admin = kadm.NewClient(client())

	codecs = map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "lz4": kgo.Lz4Compression(),
		"snappy": kgo.SnappyCompression(), "zstd": kgo.ZstdCompression(),
	}
)

func main() {
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(answer(strings.Fields(input.Text())))
	}
}

func answer(w []string) (line string) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Fprintln(os.Stderr, failure)
			line = "error"
			if refusal := new(kerr.Error); errors.As(failure.(error), &refusal) {
				line = fmt.Sprint("error ", refusal.Code)
			}
		}
	}()
	for _, call := range []func([]string) any{aboutTopics, aboutGroups, aboutUsers, aboutRecords} {
		if result := call(w); result != nil {
			return strings.NewReplacer("[", "", "]", "").Replace(fmt.Sprint(result))
		}
	}
	return ""
}

func aboutTopics(w []string) any {
	switch w[0] {
	case "cluster":
		found := must(admin.BrokerMetadata(ctx))
		addresses := each(found.Brokers, func(b kadm.BrokerDetail) string {
			return fmt.Sprint(b.Host, ":", b.Port)
		})
		slices.Sort(addresses)
		return []any{found.Cluster, found.Controller, addresses}
	case "create_topic":
		must(admin.CreateTopic(ctx, number(w[2]), int16(number(w[3])), nil, w[1]))
	case "grow_topic":
		check(must(admin.UpdatePartitions(ctx, int(number(w[2])), w[1])).Error())
	case "delete_topic":
		must(admin.DeleteTopic(ctx, w[1]))
	case "topics":
		return must(admin.ListTopics(ctx)).Names()
	case "leaders":
		partitions := must(admin.ListTopics(ctx, w[1]))[w[1]].Partitions.Sorted()
		return each(partitions, func(p kadm.PartitionDetail) int32 { return p.Leader })
	case "config":
		var found kadm.ResourceConfigs
		if w[1] == "TOPIC" {
			found = must(admin.DescribeTopicConfigs(ctx, w[2]))
		} else {
			found = must(admin.DescribeBrokerConfigs(ctx, number(w[2])))
		}
		at := slices.IndexFunc(found[0].Configs, func(c kadm.Config) bool { return c.Key == w[3] })
		return found[0].Configs[at].MaybeValue()
	case "set_config":
		change := []kadm.AlterConfig{{Name: w[2], Value: &w[3]}}
		check(must(admin.AlterTopicConfigs(ctx, change, w[1]))[0].Err)
	case "reassign":
		wanted := kadm.AlterPartitionAssignmentsReq{w[1]: {0: each(w[2:], number)}}
		check(must(admin.AlterPartitionAssignments(ctx, wanted)).Error())
	case "reassigning":
		all := must(admin.ListTopics(ctx)).TopicsSet()
		moves := must(admin.ListPartitionReassignments(ctx, all)).Sorted()
		return each(moves, func(m kadm.ListPartitionReassignmentsResponse) string { return m.Topic })
	case "elect":
		check(must(admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, first(w[1])))[w[1]][0].Err)
	case "log_size":
		return must(admin.DescribeBrokerLogDirs(ctx, 1, first(w[1]))).Size()
	}
	return nil
}

func aboutGroups(w []string) any {
	switch w[0] {
	case "groups":
		return must(admin.ListGroups(ctx)).Groups()
	case "group":
		found := must(admin.DescribeGroups(ctx, w[1]))[w[1]]
		clients := each(found.Members, func(m kadm.DescribedGroupMember) string { return m.ClientID })
		return []any{found.State, clients}
	case "offset":
		return must(admin.FetchOffsets(ctx, w[1]))[w[2]][0].At
	case "set_offset":
		check(admin.CommitAllOffsets(ctx, w[1], at(w[2], w[3])))
	case "delete_offset":
		check(must(admin.DeleteOffsets(ctx, w[1], first(w[2]))).Error())
	case "expel":
		check(must(admin.LeaveGroup(ctx, kadm.LeaveGroup(w[1]).InstanceIDs(w[2]))).Error())
	case "delete_group":
		must(admin.DeleteGroup(ctx, w[1]))
	}
	return nil
}

func aboutUsers(w []string) any {
	acls := func(users ...string) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(w[1]).ResourcePatternType(kadm.ACLPatternLiteral).
			Allow(users...).AllowHosts("*").Operations(kadm.OpRead)
	}
	switch w[0] {
	case "create_acl":
		check(must(admin.CreateACLs(ctx, acls(w[2])))[0].Err)
	case "acl_users":
		found := must(admin.DescribeACLs(ctx, acls()))[0].Described
		return each(found, func(acl kadm.DescribedACL) string { return acl.Principal })
	case "delete_acls":
		deleted := must(admin.DeleteACLs(ctx, acls()))[0].Deleted
		return each(deleted, func(acl kadm.DeletedACL) string { return acl.Principal })
	case "set_quota":
		change := []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &w[1]}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: rate, Value: float64(number(w[2]))}},
		}}
		check(must(admin.AlterClientQuotas(ctx, change))[0].Err)
	case "quota":
		user := []kadm.DescribeClientQuotaComponent{{Type: "user", MatchName: &w[1]}}
		return int(must(admin.DescribeClientQuotas(ctx, true, user))[0].Values[0].Value)
	case "set_password":
		change := []kadm.UpsertSCRAM{
			{User: w[1], Mechanism: kadm.ScramSha256, Iterations: number(w[2]), Password: "secret"},
		}
		check(must(admin.AlterUserSCRAMs(ctx, nil, change)).Error())
	case "iterations":
		return must(admin.DescribeUserSCRAMs(ctx, w[1]))[w[1]].CredInfos[0].Iterations
	}
	return nil
}

func aboutRecords(w []string) any {
	switch w[0] {
	case "version":
		build, _ := debug.ReadBuildInfo()
		at := slices.IndexFunc(build.Deps, func(module *debug.Module) bool {
			return strings.HasSuffix(module.Path, "franz-go")
		})
		return strings.TrimPrefix(build.Deps[at].Version, "v")
	case "copy":
		copyRecords(w[1], w[2], w[3], w[4], int(number(w[5])))
	case "transact":
		transact(w[1])
	case "bounds":
		start, end := must(admin.ListStartOffsets(ctx, w[1])), must(admin.ListEndOffsets(ctx, w[1]))
		return []int64{start[w[1]][0].Offset, end[w[1]][0].Offset}
	case "delete_records":
		check(must(admin.DeleteRecords(ctx, at(w[1], w[2]))).Error())
	case "transactions":
		return must(admin.ListTransactions(ctx, nil, nil)).TransactionalIDs()
	case "transaction":
		return must(admin.DescribeTransactions(ctx, w[1]))[w[1]].State
	case "sequences":
		producers := must(admin.DescribeProducers(ctx, first(w[1]))).SortedProducers()
		return each(producers, func(p kadm.DescribedProducer) int32 { return p.LastSequence })
	}
	return nil
}

func copyRecords(source, target, group, codec string, count int) {
	copier := client(
		kgo.ConsumeTopics(source), kgo.ConsumerGroup(group), kgo.DisableAutoCommit(),
		kgo.ProducerBatchCompression(codecs[codec]), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	defer copier.Close()
	for count > 0 {
		fetched := copier.PollFetches(ctx)
		check(fetched.Err())
		copies := each(fetched.Records(), func(read *kgo.Record) *kgo.Record {
			return &kgo.Record{
				Topic: target, Partition: read.Partition, Timestamp: read.Timestamp,
				Key: read.Key, Value: read.Value, Headers: read.Headers,
			}
		})
		check(copier.ProduceSync(ctx, copies...).FirstErr())
		count -= len(copies)
	}
	check(copier.CommitUncommittedOffsets(ctx))
}

func transact(topic string) {
	producer := client(kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic))
	defer producer.Close()
	for _, value := range []string{"aborted", "kept"} {
		check(producer.BeginTransaction())
		check(producer.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
		check(producer.EndTransaction(ctx, value == "kept"))
	}
}

func client(options ...kgo.Opt) *kgo.Client {
	seeds := kgo.SeedBrokers(strings.Split(os.Args[1], ",")...)
	return must(kgo.NewClient(append(options, seeds, kgo.MetadataMinAge(10*time.Millisecond))...))
}

func first(topic string) kadm.TopicsSet {
	return kadm.TopicsSet{topic: {0: {}}}
}

func at(topic, offset string) kadm.Offsets {
	return kadm.Offsets{topic: {0: {Topic: topic, At: int64(number(offset)), LeaderEpoch: -1}}}
}

func number(word string) int32 {
	return int32(must(strconv.Atoi(word)))
}

func each[T, R any](items []T, change func(T) R) (changed []R) {
	for _, item := range items {
		changed = append(changed, change(item))
	}
	return changed
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
