package ctl

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// logFlags are those that logs and app logs share.
type logFlags struct {
	follow, timestamps bool
	tail               *uint64
	since              *int64
}

func (f *logFlags) bind(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on until the process has ended for good")
	flags.FuncP("tail", "n", "begin with the last `N` lines (default all)", func(text string) error {
		if f.tail = nil; text == "all" {
			return nil
		}
		n, err := strconv.ParseUint(text, 10, 64)
		f.tail = &n
		return wanting(err, "a number of lines, or all")
	})
	flags.Func("since", "only lines from this `TIME` on: 10m, 2026-01-02T15:04:05Z, or Unix seconds", func(text string) error {
		since, err := parseSince(text, time.Now())
		f.since = &since
		return err
	})
	flags.BoolVarP(&f.timestamps, "timestamps", "t", false, "begin each line with its time")
}

func (f *logFlags) applyTo(request *proto.LogsRequest) *proto.LogsRequest {
	request.Follow, request.Tail, request.Since = &f.follow, f.tail, f.since
	return request
}

// parseSince returns Unix nanoseconds. A time without a zone is local.
func parseSince(text string, now time.Time) (int64, error) {
	// Sub saturates, where UnixNano would overflow.
	nanoseconds := func(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }
	if d, err := time.ParseDuration(text + "s"); err == nil && d >= 0 && isNumber(text) {
		return int64(d), nil
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return nanoseconds(now.Add(-d)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return nanoseconds(t), nil
		}
	}
	return math.MaxInt64, errors.New("want a duration such as 10m, a time such as 2026-01-02T15:04:05Z, or Unix seconds")
}

func isNumber(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err == nil
}

func (s *session) refineLogs(c *requestCommand, request *proto.LogsRequest) {
	c.Long = c.Short + `.

Without JOB_ID it is the log of the main process, through all its restarts, or
else that of the latest 'exec -d --log'. Reading erases nothing and never slows
the process. With --follow it outlasts a restart of the server.`
	var flags logFlags
	flags.bind(c.Flags())
	c.perform = func(ctx context.Context) error {
		host, err := s.host(ctx, request.GetHandle())
		if err != nil {
			return err
		}
		printer := (&logOutput{session: s, timestamps: flags.timestamps}).printer(request.GetHandle())
		err = readLog(ctx, host, flags.applyTo(request), printer.print)
		return untilInterrupted(errors.Join(err, printer.flush()))
	}
}

// readLog is Logs, resumed where it broke off.
func readLog(ctx context.Context, host *client.Client, request *proto.LogsRequest, visit func(*proto.LogsResponse) error) error {
	var retries outage
	for {
		before := request.Position
		_, err := host.Logs(ctx, request, visit)
		if request.Position != before { // a new pointer: the server has answered
			retries = outage{}
		}
		away := errors.Is(err, client.ErrDisconnected) || errors.Is(err, client.ErrUnreachable)
		if !away || request.Position == nil || !retries.wait(ctx) {
			return err
		}
	}
}
