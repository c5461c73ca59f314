package ctl

import (
	"errors"
	"strings"
	"unicode"
)

// splitWords splits a line as a POSIX shell does, with quotes, backslashes and
// comments but no expansion of any kind.
func splitWords(line string) ([]string, error) {
	var (
		split  []string
		word   strings.Builder
		inWord bool
		quote  byte
	)
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && quote != '\'' && i+1 < len(line) && (quote == 0 || strings.IndexByte("$`\"\\", line[i+1]) >= 0):
			i++
			word.WriteByte(line[i])
		case quote != 0:
			word.WriteByte(c)
		case c == '\'' || c == '"':
			quote = c
		case c == '#' && !inWord:
			return split, nil
		case c == ' ' || c == '\t':
			if inWord {
				split = append(split, word.String())
			}
			word.Reset()
			inWord = false
			continue
		default:
			word.WriteByte(c)
		}
		inWord = true
	}
	if quote != 0 {
		return nil, errors.New("the line ends inside a quote")
	}
	if inWord {
		split = append(split, word.String())
	}
	return split, nil
}

// quoteWord returns text as one word of a shell's command line.
func quoteWord(text string) string {
	if text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.,:/@+=", r)
	}) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
