package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/peterh/liner"
	"github.com/spf13/cobra"
)

// interact is the prompt on a terminal, with history and completion.
func (s *session) interact(ctx context.Context) error {
	// The editor changes the terminal's mode for as long as it exists, and
	// commands need the mode from before.
	normal, err := liner.TerminalMode()
	if err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	editor := liner.NewLiner()
	defer func() { _ = editor.Close() }() // fails only if the terminal is gone
	editing, err := liner.TerminalMode()
	if err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	editor.SetCtrlCAborts(true)
	editor.SetTabCompletionStyle(liner.TabPrints)
	editor.SetWordCompleter(func(line string, at int) (head string, choices []string, tail string) {
		runes := []rune(line)
		head, choices = s.completeLine(ctx, string(runes[:at]))
		return head, choices, string(runes[at:])
	})
	history := historyFile()
	history.load(editor)

	for {
		line, err := editor.Prompt("warden> ")
		switch {
		case errors.Is(err, liner.ErrPromptAborted):
			continue
		case errors.Is(err, io.EOF):
			return s.printLines([]string{""})
		case err != nil:
			return fmt.Errorf("read a command: %w", err)
		}
		// As in shells, a leading space keeps a line with a secret out of the history.
		if line != "" && line[0] != ' ' {
			editor.AppendHistory(line)
			history.save(editor)
		}
		_ = normal.ApplyMode() // the next Prompt reports a terminal that is gone
		if status, leave := s.runLine(ctx, line); leave {
			return exitStatus(status)
		}
		_ = editing.ApplyMode()
	}
}

// completeLine asks the commands for completions as a shell would. It returns
// the line before its last word, and what may replace that word.
func (s *session) completeLine(ctx context.Context, line string) (head string, choices []string) {
	start := strings.LastIndexAny(line, " \t") + 1
	head, word := line[:start], line[start:]
	args, err := splitWords(head)
	if err != nil {
		return head, nil
	}
	var answer strings.Builder
	own := *s
	own.stdout, own.stderr = &answer, io.Discard
	own.execute(ctx, append(append([]string{cobra.ShellCompNoDescRequestCmd}, args...), word))
	for choice := range strings.SplitSeq(answer.String(), "\n") {
		// The answer ends with a line of ":DIRECTIVE".
		if choice == "" || choice[0] == ':' || !strings.HasPrefix(choice, word) {
			continue
		}
		if !strings.HasSuffix(choice, ":") {
			choice += " "
		}
		choices = append(choices, choice)
	}
	return head, choices
}

// A history is the path of a file of earlier lines, or "" for none. The prompt
// works without it, so its errors are not reported.
type history string

func historyFile() history {
	state := os.Getenv("XDG_STATE_HOME")
	if home, err := os.UserHomeDir(); state == "" && err == nil {
		state = filepath.Join(home, ".local", "state")
	}
	if !filepath.IsAbs(state) {
		return ""
	}
	return history(filepath.Join(state, "wardenctl", "history"))
}

func (h history) load(editor *liner.State) {
	if file, err := os.Open(string(h)); err == nil {
		_, _ = editor.ReadHistory(file)
		_ = file.Close()
	}
}

func (h history) save(editor *liner.State) {
	if h == "" || os.MkdirAll(filepath.Dir(string(h)), 0o700) != nil {
		return
	}
	if file, err := os.OpenFile(string(h), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		_, _ = editor.WriteHistory(file)
		_ = file.Close()
	}
}
