package ctl

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
)

// printable escapes whatever could control a terminal, start a new line or
// reorder one. Handles, labels and error texts come from other users, and output
// that goes to a pipe often ends on a terminal too, so it is always applied.
func printable(text string) string { return escapeExcept("", text) }

func escapeExcept(allowed, text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(allowed, r)) {
			b.WriteString(text[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// isTerminal reports whether output to w is seen as it is written.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// terminalInput returns r if it is a terminal, else nil.
func terminalInput(r io.Reader) *os.File {
	if file, ok := r.(*os.File); ok && isTerminal(file) {
		return file
	}
	return nil
}

// terminalSize returns the size of w, or the classic size if it has none.
func terminalSize(w io.Writer) (rows, columns int) {
	if file, ok := w.(*os.File); ok {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && rows > 0 && columns > 0 {
			return rows, columns
		}
	}
	return 24, 80
}

// notef writes one line for people, apart from the command's result.
func (s *session) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(s.stderr, printable(fmt.Sprintf(format, args...))) // nowhere to report a failure
}

// printTrace shows a command where the original does, unless that would spoil JSON.
func (s *session) printTrace(line string) {
	w := s.stdout
	if s.json {
		w = s.stderr
	}
	_, _ = fmt.Fprintln(w, "+", printable(line)) // the command's own output reports a failure
}

func (s *session) printLines(lines []string) error {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(printable(line) + "\n")
	}
	_, err := io.WriteString(s.stdout, b.String())
	return err
}

func (s *session) printTable(header []string, rows [][]string) error {
	return s.printLines(align(append([][]string{header}, rows...)))
}

// align returns rows as printable lines, in columns. Unlike text/tabwriter it
// knows that some characters are two columns wide.
func align(rows [][]string) []string {
	const (
		gap = 3
		// One long handle pushes its own row out, not the whole table.
		widest = 64
	)
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			// A row's last cell pushes nothing aside, so it may span columns.
			if width := runewidth.StringWidth(printable(cell)); width <= widest && i < len(row)-1 {
				widths[i] = max(widths[i], width)
			}
		}
	}
	var lines []string
	for _, row := range rows {
		var b strings.Builder
		for i, cell := range row {
			b.WriteString(runewidth.FillRight(printable(cell), widths[i]) + strings.Repeat(" ", gap))
		}
		lines = append(lines, strings.TrimRight(b.String(), " "))
	}
	return lines
}
