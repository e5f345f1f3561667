// Prism with one key in each bundle, as streaming Dataflow has it. Prism has a variable for that,
// but no flag. This takes the flags with which Beam's Python SDK starts Prism.
package main

import (
	"context"
	"flag"
	"log"
	_ "unsafe" // For go:linkname.

	beamlog "github.com/apache/beam/sdks/v2/go/pkg/beam/log"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"
)

//go:linkname oneKeyPerBundle github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism/internal/engine.OneKeyPerBundle
var oneKeyPerBundle bool

func main() {
	port := flag.Int("job_port", 0, "")
	level, kind := flag.String("log_level", "info", ""), flag.String("log_kind", "json", "")
	flag.Bool("serve_http", false, "")
	flag.Parse()

	oneKeyPerBundle = true
	beamlog.SetupLogging(*level, *kind)
	if _, err := prism.CreateJobServer(context.Background(), prism.Options{Port: *port}); err != nil {
		log.Fatal(err)
	}
	select {}
}
