package ctl

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxEnvFile is all that a process's arguments and environment may hold.
const maxEnvFile = 1 << 20

// readEnvFile returns the KEY=VALUE and KEY lines of a file in Docker's format,
// where a value is the rest of its line, quotes and all.
func readEnvFile(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxEnvFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxEnvFile {
		return nil, fmt.Errorf("%s is longer than %d bytes", path, maxEnvFile)
	}
	var env []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if line == "" || line[0] == '#' {
			continue
		}
		key, _, hasValue := strings.Cut(line, "=")
		if !hasValue {
			key = strings.TrimSpace(key)
			line = key
		}
		// The line is not quoted, since it may hold a secret.
		if key == "" || strings.ContainsFunc(key, unicode.IsSpace) || strings.Contains(line, "\x00") {
			return nil, fmt.Errorf("%s, line %d: want KEY=VALUE or KEY, with no space in KEY", path, i+1)
		}
		env = append(env, line)
	}
	return env, nil
}
