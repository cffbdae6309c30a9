package kafka_test

import (
	"fmt"
	"log"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/kafka"
)

// Every broker's package is used in this way. triggers.Keep then runs the pump.
func Example() {
	trigger, err := kafka.Parse(triggers.Spec(`{"kafka_resource_path": "f/depot/kafka", "group_id": "depot", "topics": ["scans"]}`))
	if err != nil {
		log.Fatal(err)
	}
	broker, err := kafka.New("depot/scans", trigger, triggers.Spec(`{"brokers": ["127.0.0.1:9092"]}`))
	if err != nil {
		log.Fatal(err)
	}
	pump := triggers.Pump{Trigger: "f/depot/scans", Broker: broker, Limits: triggers.DefaultLimits()}
	fmt.Println(pump.Trigger, "reads", trigger.Topics, "at", broker.Hosts(), "from the", trigger.StartAt)
	// Output: f/depot/scans reads [scans] at [127.0.0.1:9092] from the latest
}
