package ctl

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// events prints the events of every host as they come, until one stream ends.
func (s *session) events(ctx context.Context, request *proto.EventsRequest) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	var printing sync.Mutex
	err := s.eachHost(ctx, func(name string, host *client.Client) error {
		subscription, err := host.Events(ctx, request)
		if err != nil {
			return err
		}
		readers.Go(func() {
			defer func() { _ = subscription.Close() }() // never fails
			for {
				event, err := subscription.Next()
				if err == nil {
					printing.Lock()
					err = s.printEvent(event)
					printing.Unlock()
				}
				if err != nil {
					cancel(onHost(name, err))
					return
				}
			}
		})
		return nil
	})
	if err == nil {
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	return untilInterrupted(err)
}

func (s *session) printEvent(event *proto.EventsResponse) error {
	if s.json {
		return s.printJSON(message{event})
	}
	line := time.Unix(0, event.GetTime()).Format("2006-01-02T15:04:05.000Z07:00") + " " + event.GetType()
	if event.Handle != nil {
		line += " " + quoteWord(event.GetHandle())
	}
	if event.JobId != nil {
		line += fmt.Sprintf(" job_id=%d", event.GetJobId())
	}
	if event.ExitStatus != nil {
		line += fmt.Sprintf(" exit_status=%d", event.GetExitStatus())
		if event.Exit != nil && event.GetExit().GetOutcome() != proto.ExitStatus_EXITED {
			line += " outcome=" + event.GetExit().GetOutcome().String()
		}
	}
	if main := event.GetMain(); main.GetHealth() != "" && event.GetType() == "health" {
		line += " health=" + printable(main.GetHealth())
	} else if main != nil {
		line += fmt.Sprintf(" state=%s restarts=%d", printable(main.GetState()), main.GetRestarts())
	}
	if event.Missed != nil {
		line += fmt.Sprintf(" count=%d", event.GetMissed())
	}
	return s.printLines([]string{line})
}
