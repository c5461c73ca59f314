package config

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// oddSpace matches the characters that look like a space, or like nothing, and
// that YAML takes for part of a word.
const oddSpace = `(?:[^\P{Zs} ]|\p{Cf})`

// mistakes are what editors and web pages do to a file, and what the YAML parser
// reports obscurely or not at all. Each pattern matches the start of a line.
var mistakes = []struct {
	pattern, text string
	// parses is set if a file with this mistake can be valid YAML with another meaning.
	parses bool
}{
	{" *(?:```|~~~)", "this is a Markdown code fence; keep only the lines between the fences", false},
	{` *\t[ \t]*[^\s#]`, "the line is indented with a tab; YAML is indented with spaces", false},
	{`[ \t]*` + oddSpace, "the line is indented with a no-break or invisible space; YAML is indented with plain spaces", true},
	{`[ \t]*(?:-|[\w.]+:)` + oddSpace, "the line has a no-break or invisible space where YAML needs a plain one", true},
	{`[ \t]*(?:-|[\w.]+:)[ \t]+\[?[‘’“”„]`, `the value has typographic quotes; YAML's quotes are " and '`, true},
}

// findMistake returns an error that names the line of a known mistake, or nil.
// In a file that the parser took, it looks only for those that change the meaning.
func findMistake(file string, text []byte, parsed bool) error {
	// Bytes that do not decode are for the parser to report.
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	for _, m := range mistakes {
		if parsed && !m.parses {
			continue
		}
		if at := regexp.MustCompile("(?m)^" + m.pattern).FindStringIndex(lines); at != nil {
			return fmt.Errorf("%s:%d: %s", file, 1+strings.Count(lines[:at[0]], "\n"), m.text)
		}
	}
	return nil
}
