// Command client puts franz-go to work. The client script describes the arguments.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	role, servers, topic := os.Args[1], os.Args[2], os.Args[3]
	if role == "produce" {
		produce(connect(servers, kgo.DefaultProduceTopic(topic)))
	} else {
		consume(connect(servers, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(os.Args[4])))
	}
}

func connect(servers string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(servers, ",")...))...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func produce(client *kgo.Client) {
	defer client.Close()
	ctx := context.Background()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		client.Produce(ctx, kgo.KeyStringRecord(key, value), func(_ *kgo.Record, err error) {
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	if err := client.Flush(ctx); err != nil {
		log.Fatal(err)
	}
}

func consume(client *kgo.Client) {
	defer client.Close()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) { log.Print(partition, " ", err) })
		fetches.EachRecord(func(record *kgo.Record) {
			fmt.Printf("%d %d %s %s\n", record.Partition, record.Offset, record.Key, record.Value)
		})
	}
}
