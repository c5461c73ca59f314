package ctl

import (
	"fmt"
	"strings"

	"github.com/warden/warden/proto"
)

// mainNotes says what is worth knowing of a main process, which may be nil.
func mainNotes(main *proto.MainProcess) (notes []string) {
	if main.GetState() == "restarting" {
		notes = append(notes, "restarting")
	}
	if health := main.GetHealth(); health != "" {
		notes = append(notes, health)
	}
	if n := main.GetRestarts(); n == 1 {
		notes = append(notes, "1 restart")
	} else if n > 1 {
		notes = append(notes, fmt.Sprintf("%d restarts", n))
	}
	exit := main.GetLastExit()
	if exit == nil {
		return notes
	}
	text := fmt.Sprintf("exit %d", exit.GetCode())
	if outcome := exit.GetOutcome(); outcome == proto.ExitStatus_OUT_OF_MEMORY || outcome == proto.ExitStatus_LOST {
		text = strings.ToLower(strings.ReplaceAll(outcome.String(), "_", " "))
	}
	if main.GetState() == "running" {
		text = "last: " + text
	}
	return append(notes, text)
}
