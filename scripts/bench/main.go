// Bench measures Warden and its peers in one run, on throwaway hosts.
// docs/performance.md describes the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/warden/warden/integration/harness"
)

// A run is the settings and the results so far.
type run struct {
	samples, containers int
	burstSize, rounds   int
	sustain             time.Duration
	report              report
}

func main() {
	var r run
	flag.IntVar(&r.samples, "samples", 100, "samples of each latency")
	flag.IntVar(&r.containers, "containers", 4000, "containers on the full host")
	flag.IntVar(&r.burstSize, "burst", 100, "Creates at once")
	flag.IntVar(&r.rounds, "rounds", 3, "repeats of a burst, and of a stream")
	flag.DurationVar(&r.sustain, "sustain", 30*time.Second, "how long to count cycles")
	only := flag.String("only", "", "run only the parts that match: latency, burst, cycles, stream, launch, clone, sandbox, full")
	page := flag.String("page", "", "rewrite the figures in this Markdown `file`, and the chart beside it")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		err = fmt.Errorf("-only: %w", err)
	} else if wanted.MatchString("full") {
		err = r.checkProcessIDs()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	harness.Program(func(t harness.TB) {
		for _, part := range []struct {
			name    string
			measure func(harness.TB)
		}{
			{"latency", r.latency}, {"burst", r.burst}, {"cycles", r.cycles}, {"stream", r.stream},
			{"launch", r.launch}, {"clone", r.clone}, {"sandbox", r.sandbox}, {"full", r.fullHost},
		} {
			if !wanted.MatchString(part.name) {
				continue
			}
			step("measuring " + part.name)
			if !harness.Scope(part.measure) {
				t.Errorf("%s failed", part.name)
			}
		}
		fmt.Print(r.report.markdown())
		if *page != "" && !t.Failed() {
			check(t, r.report.publish(*page))
		}
	})
}

var started = time.Now()

// step shows how far the run has got.
func step(name string) { fmt.Fprintf(os.Stderr, "%5.0f s  %s\n", time.Since(started).Seconds(), name) }

func check(t harness.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
