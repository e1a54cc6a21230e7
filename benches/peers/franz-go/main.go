// franz-go's poll loop, for the listen workload. benches/contenders.py describes the exchange.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type trial struct {
	Servers, Topic, Group string
	Records               int
}

type outcome struct {
	Records int     `json:"records"`
	Seconds float64 `json:"seconds"`
}

var sink []byte

// By default franz-go checks CRCs, starts at the earliest offset and commits only what an earlier poll returned.
func listen(t trial) (outcome, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(t.Servers, ",")...),
		kgo.ConsumerGroup(t.Group),
		kgo.ConsumeTopics(t.Topic),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return outcome{}, err
	}
	defer client.Close()

	var first time.Time
	seen := 0
	for seen < t.Records {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return outcome{}, err
		}
		fetches.EachRecord(func(record *kgo.Record) {
			if seen == 0 {
				first = time.Now()
			}
			sink = record.Value
			seen++
		})
	}
	result := outcome{seen, time.Since(first).Seconds()}
	return result, client.CommitUncommittedOffsets(context.Background())
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var t trial
		if err := json.Unmarshal(lines.Bytes(), &t); err != nil {
			log.Fatal(err)
		}
		result, err := listen(t)
		if err != nil {
			log.Fatal(err)
		}
		if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
			log.Fatal(err)
		}
	}
}
