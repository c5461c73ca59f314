package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
)

// A monitor samples the containers' usage.
type monitor struct {
	*session
	labels   []string
	interval time.Duration
	count    uint

	sampled time.Time
	cpu     map[string]time.Duration
}

func (s *session) topCommand() *cobra.Command {
	m := &monitor{session: s, interval: 2 * time.Second}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the containers' usage, busiest first",
		Long: `Watch the containers' usage, busiest first. Press q to leave.

100% is one core. Off a terminal, or with --json, it prints one sample, or
--count of them.`,
		Example:           examples("top", "top --json --count 10 --interval 1s"),
		Aliases:           []string{"stats"},
		GroupID:           groupContainers,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var err error
			if isTerminal(s.stdout) && !s.json && m.count == 0 {
				err = m.fullScreen(cmd.Context())
			} else {
				m.count = max(1, m.count)
				err = m.watch(cmd.Context(), m.print)
			}
			return untilInterrupted(err)
		},
	}
	cmd.Flags().StringArrayVarP(&m.labels, "label", "l", nil, filterHelp)
	cmd.Flags().UintVarP(&m.count, "count", "n", 0, "print `N` samples and leave")
	cmd.Flags().Func("interval", "`TIME` between samples (default 2s)", func(text string) (err error) {
		if m.interval, err = parseDuration(text); err == nil && m.interval < 100*time.Millisecond {
			return errors.New("want at least 100ms")
		}
		return err
	})
	return cmd
}

// untilInterrupted is for commands that have no other way to end.
func untilInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (m *monitor) sample(ctx context.Context) ([]summary, error) {
	containers, err := m.summaries(ctx, m.labels)
	if err != nil {
		return nil, err
	}
	now, cpu := time.Now(), map[string]time.Duration{}
	for i, c := range containers {
		cpu[c.Handle] = c.CPU
		percent := 0.0
		if before, seen := m.cpu[c.Handle]; seen && c.CPU > before {
			percent = 100 * float64(c.CPU-before) / float64(now.Sub(m.sampled))
		}
		containers[i].CPUPercent = &percent
	}
	m.sampled, m.cpu = now, cpu
	slices.SortStableFunc(containers, func(a, b summary) int { return cmp.Compare(*b.CPUPercent, *a.CPUPercent) })
	return containers, nil
}

// watch shows count samples, or samples without end if that is 0.
func (m *monitor) watch(ctx context.Context, show func([]summary) error) error {
	// A rate takes two samples, so the first is never shown.
	if _, err := m.sample(ctx); err != nil {
		return err
	}
	resized := make(chan os.Signal, 1)
	if m.count == 0 {
		signal.Notify(resized, syscall.SIGWINCH)
		defer signal.Stop(resized)
	}
	pause := min(m.interval, 500*time.Millisecond)
	for shown := uint(0); m.count == 0 || shown < m.count; shown++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-resized:
		case <-time.After(pause):
		}
		containers, err := m.sample(ctx)
		if err != nil {
			return err
		}
		if err := show(containers); err != nil {
			return err
		}
		pause = m.interval
	}
	return nil
}

func (m *monitor) print(containers []summary) error {
	if m.json {
		return m.printJSON(containers)
	}
	return m.printLines(usageTable(containers))
}

func usageTable(containers []summary) []string {
	rows := [][]string{{"HANDLE", "STATE", "CPU", "MEMORY", "DISK", "PIDS", "AGE"}}
	for _, c := range containers {
		rows = append(rows, c.row(fmt.Sprintf("%.1f%%", *c.CPUPercent), usage(c.Memory, c.MemoryLimit),
			usage(c.Disk, c.DiskLimit), strconv.FormatUint(c.Pids, 10), c.age()))
	}
	return align(rows)
}

// ECMA-48 and xterm control sequences.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[K"
	eraseBelow  = "\x1b[J"
)

func (m *monitor) fullScreen(ctx context.Context) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	if keyboard := terminalInput(m.stdin); keyboard != nil {
		restore, err := rawMode(keyboard)
		if err != nil {
			return err
		}
		defer restore()
		keys, release, err := interruptible(ctx, keyboard)
		if err != nil {
			return err
		}
		defer release()
		done := make(chan struct{})
		go func() { awaitQuit(keys); quit(); close(done) }()
		defer func() { quit(); <-done }()
	}
	_, _ = io.WriteString(m.stdout, enterScreen) // draw reports a terminal that is gone
	defer func() { _, _ = io.WriteString(m.stdout, leaveScreen) }()
	return m.watch(ctx, m.draw)
}

// awaitQuit returns at q, Ctrl-C or Ctrl-D.
func awaitQuit(keys io.Reader) {
	for key := make([]byte, 1); !strings.Contains("qQ\x03\x04", string(key)); {
		if _, err := keys.Read(key); err != nil {
			return
		}
	}
}

func (m *monitor) draw(containers []summary) error {
	var cpu float64
	var memory uint64
	for _, c := range containers {
		cpu, memory = cpu+*c.CPUPercent, memory+c.Memory
	}
	title := fmt.Sprintf("%s   containers: %d   CPU: %.1f%%   memory: %s   q to leave",
		m.sampled.Format(time.TimeOnly), len(containers), cpu, formatSize(memory))
	rows, columns := terminalSize(m.stdout)
	lines := append([]string{title, ""}, usageTable(containers)...)
	lines = lines[:min(rows, len(lines))]
	for i, line := range lines {
		lines[i] = runewidth.Truncate(line, columns-1, "") + eraseLine
	}
	_, err := io.WriteString(m.stdout, cursorHome+strings.Join(lines, "\r\n")+eraseBelow)
	return err
}
