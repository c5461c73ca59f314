package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

type row struct{ measure, ours, against, ratio, target, verdict string }

type report struct {
	rows []row
	bars []bar
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// compare adds a latency whose median should be at most limit times another's.
func (r *report) compare(measure string, ours series, name string, theirs series, limit float64) {
	ratio := ours.median() / theirs.median()
	r.rows = append(r.rows, row{measure, ours.String(), name + ": " + theirs.String(), figure(ratio) + "x", fmt.Sprintf("at most %gx", limit), verdict(ratio <= limit)})
}

// rate adds a speed that should be at least floor times another.
func (r *report) rate(measure, ours, theirs string, ratio, floor float64) {
	r.rows = append(r.rows, row{measure, ours, theirs, figure(ratio) + "x", fmt.Sprintf("at least %gx", floor), verdict(ratio >= floor)})
}

// bound adds a figure with a target of its own.
func (r *report) bound(measure, ours, limit string, met bool) {
	r.rows = append(r.rows, row{measure: measure, ours: ours, target: "at most " + limit, verdict: verdict(met)})
}

func (r *report) note(measure, ours string) {
	r.rows = append(r.rows, row{measure: measure, ours: ours})
}

func (r *report) markdown() string {
	var b strings.Builder
	b.WriteString("| Measure | Warden | Against | Ratio | Target | |\n|---|---|---|---|---|---|\n")
	for _, r := range r.rows {
		fmt.Fprintf(&b, "| %s |\n", strings.Join([]string{r.measure, r.ours, r.against, r.ratio, r.target, r.verdict}, " | "))
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // cannot fail
	release, _, _ := strings.Cut(unix.ByteSliceToString(system.Release[:]), "-")
	cgroups := map[bool]string{false: "v1", true: "v2"}[harness.CgroupV2()]
	fmt.Fprintf(&b, "\nMeasured on %d %s cores, Linux %s, cgroup %s.\n", runtime.NumCPU(), runtime.GOARCH, release, cgroups)
	return b.String()
}

const beginMark, endMark = "<!-- figures -->\n", "<!-- end of figures -->"

// publish rewrites the figures in a page, and the chart beside it.
func (r *report) publish(page string) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(text), beginMark)
	_, tail, found := strings.Cut(rest, endMark)
	if !found {
		return fmt.Errorf("%s has no %q and %q", page, beginMark, endMark)
	}
	if r.bars == nil {
		return errors.New("-page needs the part latency")
	}
	return errors.Join(
		os.WriteFile(page, []byte(head+beginMark+r.markdown()+endMark+tail), 0o644),
		os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", []byte(chart(r.bars)), 0o644))
}
